import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerastrain import InputError
from kerastrain.runs.checkpoints import Checkpoint, CheckpointFolder, DamagedCheckpoint


def checkpoint(step):
    return Checkpoint({"a": np.arange(6.0).reshape(2, 3).T, "count": np.int64(step)}, {"step": step})


def test_arrays_and_state_come_back():
    back = Checkpoint.from_bytes(checkpoint(3).to_bytes())
    assert back.state == {"step": 3} and back.arrays["count"].shape == ()
    np.testing.assert_array_equal(back.arrays["a"], [[0, 3], [1, 4], [2, 5]])


@given(st.integers(0, len(checkpoint(1).to_bytes()) - 1), st.integers(0, 7), st.booleans())
def test_any_cut_or_flipped_bit_is_noticed(tmp_path_factory, position, bit, cut):
    content = bytearray(checkpoint(1).to_bytes())
    content[position] ^= 1 << bit
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content[:position] if cut else content)
    with pytest.raises(DamagedCheckpoint, match=r"damaged\.safetensors"):
        Checkpoint.read(path)


def test_the_newest_are_kept_and_a_damaged_one_falls_back(tmp_path, caplog):
    checkpoints = CheckpointFolder(tmp_path / "[checkpoints]")
    assert checkpoints.newest() is None
    for step in (5, 10, 15):
        checkpoints.save(checkpoint(step), step, keep=2)
    assert checkpoints.steps() == [10, 15]

    checkpoints.at(15).write_bytes(b"")
    assert checkpoints.newest()[1].state == {"step": 10}
    assert "step-00000015" in caplog.text

    checkpoints.at(10).write_bytes(b"")
    with pytest.raises(InputError, match="Every checkpoint"):
        checkpoints.newest()

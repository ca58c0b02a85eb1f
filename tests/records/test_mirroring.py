import numpy as np
import pytest

import kerastrain
from kerastrain.records.mirroring import mirror_changes_labels


@pytest.mark.parametrize("sided", [True, False])
def test_a_mirror_is_suspect_only_where_left_and_right_tell_classes_apart(tmp_path, sided):
    random, labels = np.random.default_rng(0), np.arange(80) % 2
    images = random.integers(0, 100, (80, 16, 16, 3), np.uint8)
    images[labels == 0, :8] += 120
    images[labels == 1, 8:] += 120
    np.savez(tmp_path / "set.npz", images=images.transpose(0, 2, 1, 3) if sided else images, labels=labels)
    data = kerastrain.convert(tmp_path / "set.npz", tmp_path / "shards")
    assert mirror_changes_labels(data, data.manifest.task) == sided

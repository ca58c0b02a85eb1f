import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.measures import OURS, Measure
from benchmarks.suite import summarise


@pytest.mark.parametrize(
    ("figure", "ratio", "spread"), [("seconds", 2.5, [2, 4]), ("images_per_second", 0.4, [0.25, 0.5])]
)
def test_a_ratio_is_the_peers_cost_over_ours_within_each_round(figure, ratio, spread):
    rounds = [{OURS: {figure: ours}, "peer": {figure: peer}} for ours, peer in ((1, 4), (2, 5), (10, 20))]
    peer = summarise(Measure("", lambda _: {}, figure), rounds)["peer"]
    assert (peer["ratio"], peer["ratio_range"]) == (ratio, spread)
    assert (peer["medians"], peer["range"]) == ({figure: 5}, [4, 20])


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_a_slow_mount_is_read_many_records_at_once_and_in_order(tiny_data):
    flags = [f"--data={tiny_data.folder}", "--open_ms=1000", "--records=128"]
    script = Path(__file__).parents[1] / "benchmarks/slow_mount.py"
    seen = json.loads(subprocess.check_output([sys.executable, script, *flags]))
    assert seen["same_order_as_from_memory"]
    assert seen["opens_at_once"] >= 50  # 2,500 records a second at 20 ms each

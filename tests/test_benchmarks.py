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

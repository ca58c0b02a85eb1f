"""Tasks as the releases stored them, in manifests, runs, decisions and exports."""

import json

import pytest

from kerastrain.errors import InputError
from kerastrain.tasks import read_task

POINT = {"rate": "recall", "target": 0.9, "threshold": -1.5, "assured": True, "evidence": 40}
RELEASED = [
    {"name": "single_label", "activation": "sigmoid", "temperature": 0.7, "positive_class": "b"}
    | {"operating_point": POINT},
    {
        "name": "multi_label",
        "lists_all": False,
        "shares": [0.1, 0.4],
        "slopes": [1.1, 0.9],
        "shifts": [0.0, 1.0],
    }
    | {"thresholds": [0.3, 0.4], "aim": "a recall of 0.9", "unassured": ["a"]},
    {"name": "regression", "means": [5.0, 1.0], "deviations": [2.0, 3.0], "margins": [1.5, None]},
]


@pytest.mark.parametrize("stored", RELEASED)
def test_every_stored_key_is_read_and_written_again(stored):
    written = json.loads(json.dumps(read_task(["a", "b"], stored).to_json()))
    assert {key: written[key] for key in stored} == stored


def test_a_file_with_no_task_is_single_label_and_any_name_is_kept():
    task = read_task(["caf\udce9", "b"], {})
    assert (task.name, task.classes, task.targets.stored) == ("single_label", ("caf\udce9", "b"), {})


def test_an_unknown_task_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"'depth'\. Upgrade"):
        read_task(["a"], {"name": "depth"})

"""Old names, until `audit` and `inspect` use `kerastrain.selection`."""

from typing import Any

from kerastrain.selection.candidates import Job, is_run
from kerastrain.selection.settings import Settings, settings_for
from kerastrain.selection.table import first_candidate, input_for

__all__ = ["choose", "input_for", "is_run", "is_small"]


def choose(given: Any, data: Any, gpu: bool, replicas: int) -> Settings:
    job = Job(data, given, gpu, replicas)
    return settings_for(first_candidate(job), job)


def is_small(data: Any) -> bool:
    return Job(data, {}).is_small

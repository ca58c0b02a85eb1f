"""`kerastrain export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kerastrain.cli.output import say
from kerastrain.workflows import api

if TYPE_CHECKING:
    from kerastrain.workflows.export import Export


def run(values: dict[str, Any]) -> None:
    show(api.export(**values))


def show(export: Export) -> None:
    step = export.provenance.get("step")
    weights = "" if step is None else f", the weights of step {step:,}"
    verb = "Already exported" if export.reused else "Exported"
    loader = "TensorFlow's C++ loader" if export.check.loader == "c++" else "Python only (no C++ loader here)"
    say(f"{verb} {export.name} version {export.version}{weights}: {export.path}")
    say(f"Checked in {loader}: every signature is within {export.check.largest_difference:.1e} of Keras.")
    say()
    say("Serve it with either of:")
    say(f"  {export.docker_command}")
    say(f"  {export.server_command}")
    say("Then ask it, with your own image in place of example.jpg:")
    say(f"  {export.curl_command}")

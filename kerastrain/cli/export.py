"""`kerastrain export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kerastrain.cli.output import say
from kerastrain.workflows import api

if TYPE_CHECKING:
    from kerastrain.workflows.export import Export


def run(values: dict[str, Any]) -> None:
    show(export := api.export(**values))
    if export.has_saved_model:
        say()
        say("Serve it to this machine alone:")
        say(f"  {export.docker_command}")
        say("Or behind a firewall, since without Docker the server is open to the network, with no password:")
        say(f"  {export.server_command}")
        say("Then ask it, with your own image in place of example.jpg:")
        say(f"  {export.curl_command}")


def show(export: Export) -> None:
    step = export.provenance.step
    weights = f", the weights of step {step:,}" if step else ""
    verb = "Already exported" if export.reused else "Exported"
    say(f"{verb} {export.name} version {export.version}{weights}: {export.path}")
    if export.has_saved_model:
        loader = (
            "TensorFlow's C++ loader" if export.check.loader == "c++" else "Python only (no C++ loader here)"
        )
        say(f"Checked in {loader}: every signature is within {export.check.largest_difference:.1e} of Keras.")
    for file in export.files.values():
        check = file.check
        say(f"\n{file.path}")
        say(f"Checked in {check.loader}: in float32 it is within {check.largest_difference:.1e} of Keras.")
        for line in check.trial.lines() if check.trial else ():
            say(f"  {line}")

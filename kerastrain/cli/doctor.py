"""`kerastrain doctor`."""

from typing import Any

from kerastrain.cli.output import say
from kerastrain.errors import KerastrainError
from kerastrain.workflows.doctor import examine


def run(values: dict[str, Any]) -> None:
    failed = []
    for check in examine():
        say(f"{'ok' if check.passed else 'FAILED':<8}{check.subject:<18}{check.text}")
        if not check.passed:
            failed.append(check.subject)
    if failed:
        raise KerastrainError(f"These checks failed: {', '.join(failed)}. Start with the first.")
    say("Every check passed.")

"""What the command line asks of a run."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gpubox.onhost.runtime.errors import USAGE, Failure

Confirm = Callable[[str], bool] | None  # None for --yes


def decline(question: str) -> bool:
    return False


def require_consent(confirm: Confirm, question: str, otherwise: str) -> None:
    if confirm and not confirm(f"{question} [y/N] "):
        raise Failure(otherwise, "answer y in a terminal, or add --yes", code=USAGE)


class Options(NamedTuple):
    only: Sequence[str] = ()
    start: str = ""
    dry_run: bool = False
    force: bool = False
    serial: bool = False
    reboot: bool = False
    skipped_checks: Collection[str] = ()
    confirm: Confirm = decline

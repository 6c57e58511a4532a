"""What the command line asks of a run."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpubox.runner.consent import Confirm, decline


class Options(NamedTuple):
    only: Sequence[str] = ()
    start: str = ""
    dry_run: bool = False
    force: bool = False
    serial: bool = False
    reboot: bool = False
    skipped_checks: Collection[str] = ()
    confirm: Confirm = decline

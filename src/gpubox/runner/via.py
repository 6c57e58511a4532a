"""How files reach the hosts of a run."""

from collections.abc import Sequence
from typing import Any

from gpubox.onhost.net.proxies import through
from gpubox.runner.target import Target
from gpubox.step import Job, Step


class Via:
    """Each host fetches and builds for itself. Its subclasses are the values of --via. All hosts share one."""

    from_here = False  # the controller does the downloading
    is_offline = False

    def await_word(self, target: Target) -> None:
        """The host is hashing files that it may already have. That can take minutes, and then comes `prepare`."""

    def prepare(self, target: Target, steps: Sequence[Step[Any]], dry_run: bool) -> None:
        """Preflight has passed, and nothing is changed yet."""

    def environment(self, target: Target, job: Job) -> dict[str, str]:
        return through(target.host.network.proxy or "")

    def supply(self, target: Target, step: Step[Any], job: Job) -> Job | None:
        """The job, told where its files are. None while it should wait for another host."""
        return job

    def finished(self, target: Target, step: Step[Any]) -> None:
        """The step's job has succeeded."""

    def leave(self, target: Target) -> None:
        """The host's run has ended, well or badly."""

    def close(self) -> None:
        """The whole run has ended."""


DIRECT = Via()

"""Asking before something that cannot be undone, or that takes a server out of service."""

from collections.abc import Callable

from gpubox.onhost.runtime.errors import USAGE, Failure

Confirm = Callable[[str], bool] | None  # None for --yes


def decline(question: str) -> bool:
    return False


def require(confirm: Confirm, question: str, otherwise: str) -> None:
    if confirm and not confirm(f"{question} [y/N] "):
        raise Failure(otherwise, "answer y in a terminal, or add --yes", code=USAGE)

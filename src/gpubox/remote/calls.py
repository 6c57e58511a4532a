"""A call to a function of `onhost`. mypy checks it here against the function's signature, and the host makes it."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from msgspec import Struct, structs

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class Call(Struct, Generic[R], frozen=True):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def as_json(self) -> list[Any]:
        return [self.name, self.args, self.kwargs]

    def plus(self, **kwargs: object) -> "Call[R]":
        """Return the call with more keyword arguments."""
        return structs.replace(self, kwargs={**self.kwargs, **kwargs})


def call(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Call[R]:
    return Call(f"{function.__module__.removeprefix('gpubox.onhost.')}:{function.__name__}", args, kwargs)

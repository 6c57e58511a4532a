"""A cache that lets the probes of one request share their answers, such as the list of installed packages."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_answers: dict[str, tuple[threading.Lock, list[Any]]] | None = None


@contextlib.contextmanager
def enabled(wanted: bool) -> Iterator[None]:
    global _answers
    _answers = {} if wanted else None
    yield
    _answers = None


def cached(function: F) -> F:
    """Cache the function's results while the cache is enabled. Callers must not change a result."""

    @functools.wraps(function)
    def ask(*args: Any, **kwargs: Any) -> Any:
        if _answers is None:
            return function(*args, **kwargs)
        lock, answer = _answers.setdefault(repr((function, args, kwargs)), (threading.Lock(), []))
        with lock:
            if not answer:
                answer.append(function(*args, **kwargs))
        return answer[0]

    return cast(F, ask)

"""What several probes of one message ask is found out once."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_answers: dict[str, tuple[threading.Lock, list[Any]]] | None = None


@contextlib.contextmanager
def held(wanted: bool) -> Iterator[None]:
    global _answers
    _answers = {} if wanted else None
    yield
    _answers = None


def shared(function: F) -> F:
    """While the cache is held, the same question gets the same answer, which callers must leave as it is."""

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

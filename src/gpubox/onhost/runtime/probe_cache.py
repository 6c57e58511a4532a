"""What several probes of one message ask is found out once."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_answers: list[dict[str, tuple[threading.Lock, list[Any]]]] = []


@contextlib.contextmanager
def held(wanted: bool) -> Iterator[None]:
    _answers[:] = [{}] if wanted else []
    yield
    _answers.clear()


def shared(function: F) -> F:
    """While the cache is held, the same question gets the same answer, which callers must leave as it is."""

    @functools.wraps(function)
    def ask(*args: Any, **kwargs: Any) -> Any:
        known = _answers[0] if _answers else {}
        lock, answer = known.setdefault(repr((function, args, kwargs)), (threading.Lock(), []))
        with lock:
            answer[:] = answer or [function(*args, **kwargs)]
        return answer[0]

    return cast(F, ask)

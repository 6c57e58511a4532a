"""The events that a run emits, and each host's result."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.runtime.meter import Progress

Status = Literal["ok", "changed", "pending", "failed", "skipped"]


class Outcome(Struct, frozen=True):
    name: str
    status: Status
    seconds: float
    detail: str


class Progressed(Struct, frozen=True):
    step: str
    progress: Progress | None  # None when work that is no step has ended


class Note(Struct, frozen=True):
    text: str
    label: str = ""  # a step's name, or "warning"
    lines: Sequence[str] = ()  # shown under it, as they are


class Aside(Struct, frozen=True):
    """A remark about the connection. It is kept out of the output, which may go to a file."""

    text: str


class Rows(Struct, frozen=True):
    """Labels and values, in two columns."""

    rows: Sequence[tuple[str, str]]


class Table(Struct, frozen=True):
    """The first row has the titles."""

    rows: Sequence[Sequence[str]]


class Output(Struct, frozen=True):
    """Text that the user asked for, to be shown as it is."""

    text: str


class Stopped(Struct, frozen=True):
    failure: Failure


Event = Outcome | Progressed | Note | Aside | Rows | Table | Output | Stopped
Emit = Callable[[Event], None]


class Result(Struct):
    """How one host fared."""

    host: str
    steps: list[Outcome] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)  # a task's own part of the JSON
    warnings: list[str] = field(default_factory=list)
    failure: Failure | None = None
    code: int = 0
    seconds: float = 0
    instance: str = ""  # set if the box has others, and no inventory entry says which is meant
    reached: bool = False  # False for a host that an earlier batch's failure left out

    @property
    def label(self) -> str:
        return f"{self.host}/{self.instance}" if self.instance else self.host

    @property
    def ok(self) -> bool:
        return self.reached and not self.code

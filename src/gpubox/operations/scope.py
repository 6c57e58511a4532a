"""Which of a box's servers a task is for."""

from enum import Enum, auto


class Scope(Enum):
    ONE_OR_NEW = auto()  # one server, which the task may have to install
    ONE = auto()
    ONE_THAT_CHATS = auto()
    ALL = auto()
    ALL_AND_FAILED = auto()  # also those whose first run failed
    ANY = auto()  # it is about the box itself
    OFFLINE = auto()  # it does not connect

    @property
    def covers_several(self) -> bool:
        return self in (Scope.ALL, Scope.ALL_AND_FAILED, Scope.OFFLINE)

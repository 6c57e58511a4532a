"""Which of a box's servers a task is for."""

from enum import Enum, auto


class Scope(Enum):
    NEW_OR_ONE = auto()  # it installs or plans a server
    ONE = auto()
    ONE_THAT_CHATS = auto()
    ALL = auto()
    ANY = auto()  # it is about the box itself
    OFFLINE = auto()  # it does not connect

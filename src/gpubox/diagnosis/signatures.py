"""Signatures: what a known log line means. A pattern is the shortest distinctive phrase."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple


class Rank(IntEnum):
    """Where a cause lies. Trouble in one layer makes trouble in the later ones, so the earliest is the root."""

    HARDWARE = 0
    MACHINE = 1  # disk, memory, clock, network
    DRIVER = 2
    LIBRARY = 3  # and packages and tools
    ENGINE = 4


class Signature(NamedTuple):
    pattern: str
    cause: str  # {NAME} stands for the pattern's group of that name
    fix: str = ""
    # A symptom follows from something else of its rank. An event is a fault that is over when the server starts again.
    kind: Literal["fault", "event", "symptom", "noise"] = "fault"
    rank: Rank = Rank.ENGINE

    def cause_of(self, line: str) -> str:
        found = re.search(self.pattern, line)
        groups = found.groupdict("") if found else {}
        return re.sub(r"\{(\w+)\}", lambda name: groups.get(name[1], name[0]), self.cause)


class LogFormat(NamedTuple):
    """How to read one program's log. Each text is a pattern of lines."""

    signatures: Sequence[Signature] = ()
    starts: str = ""  # a start or a good answer, which puts earlier errors in the past
    ends: str = ""  # the last words of a failed start
    own_line: str = ""  # after those, such a line belongs to the next start
    preamble: str = ""  # a line that a start writes before the one that `starts` knows
    landmarks: Sequence[str] = ()  # plain words of a start's lines, which are looked for far back in a long log
    serves: str = ""  # a sign of work, which shows that the program has recovered from the errors before it


def noise(pattern: str, why: str) -> Signature:
    return Signature(pattern, why, kind="noise")


def symptom(pattern: str, cause: str, fix: str) -> Signature:
    return Signature(pattern, cause, fix, "symptom")


def event(pattern: str, cause: str, fix: str) -> Signature:
    return Signature(pattern, cause, fix, "event")


def ranked(rank: Rank, *signatures: Signature) -> list[Signature]:
    return [signature._replace(rank=rank) for signature in signatures]


BAD_FLAGS_FIX = "correct serve.extra_args; `{inv} render --command` shows the whole command"

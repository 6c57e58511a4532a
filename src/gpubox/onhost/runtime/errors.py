"""The one exception that is expected, on the host and on the controller."""

from __future__ import annotations

import traceback
from typing import Any, Sequence

from .redaction import redact

FAILED = 1
USAGE = 2
NEEDS_PERSON = 3
UNREACHABLE = 4
LOCKED = 5
INTERRUPTED = 130


class Failure(Exception):
    """What went wrong, how to cure it, the lines that show it, and the exit code."""

    def __init__(self, message: str, fix: str = "", evidence: Sequence[str] = (), code: int = FAILED) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.evidence = list(evidence)
        self.code = code

    def as_json(self) -> dict[str, Any]:
        evidence = list(map(redact, self.evidence))
        return {"message": redact(self.message), "fix": redact(self.fix), "evidence": evidence, "code": self.code}

    @classmethod
    def of(cls, error: Exception) -> Failure:
        """Return any exception as a Failure. Only a bug carries its traceback."""
        if isinstance(error, Failure):
            return error
        if isinstance(error, OSError):
            return cls(str(error), evidence=[str(error)])

        lines = "".join(traceback.format_exception(type(error), error, error.__traceback__)).splitlines()
        return cls(f"a bug in gpubox: {error!r}", "please report it, with the lines above", lines)

"""From log lines to a root cause."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpubox.diagnosis import signatures
from gpubox.diagnosis.signatures import Signature
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.serving.logs import clean


@dataclass
class Diagnosis:
    signature: Signature | None = None
    lines: list[str] = field(default_factory=list)  # the proof, or the likeliest lines when the error is unknown
    noise: dict[str, str] = field(default_factory=dict)  # why it is harmless: the line
    source: str = ""

    @property
    def weight(self) -> int:
        return (3 if self.signature.kind == "fault" else 2) if self.signature else int(bool(self.lines))


def latest_start(lines: Iterable[str]) -> list[str]:
    """The lines since the last start or the last good answer, without usage text."""
    kept: list[str] = []
    in_usage = ended = False
    for line in lines:
        if (
            re.search(signatures.STARTS, line)
            or re.search(signatures.WORKS, line)
            or (ended and re.search(signatures.OWN_LINE, line))
        ):
            kept, ended = [], False
        in_usage = bool(re.search(signatures.USAGE, line)) or (in_usage and not re.search(signatures.NOT_USAGE, line))
        ended = ended or bool(re.search(signatures.ENDS, line))
        if not in_usage:
            kept.append(line)
    return kept


def matches(lines: Sequence[str]) -> dict[int, Signature]:
    """Each known line's signature, by line number."""
    unique = dict.fromkeys(lines)
    text = "\n".join(unique)
    present = [signature for signature in signatures.TABLE if re.search(signature.pattern, text, re.MULTILINE)]
    known = {
        line: signature for signature in reversed(present) for line in unique if re.search(signature.pattern, line)
    }
    return {number: known[line] for number, line in enumerate(lines) if line in known}


def read(lines: Sequence[str], source: str = "") -> Diagnosis:
    lines = clean("\n".join(lines)).splitlines()
    harmless = re.compile("|".join(signature.pattern for signature in signatures.NOISE))
    noisy = [line for line in lines if harmless.search(line)]
    noise = {signature.cause: noisy[number].strip() for number, signature in reversed(matches(noisy).items())}
    latest = latest_start(lines)
    known = matches(latest)
    # The last fault is the one that stopped the program. Of symptoms, such as compile errors, the first is the root.
    unknown = [
        line.strip()
        for number, line in enumerate(latest)
        if number not in known and re.search(signatures.TROUBLE, line)
    ]
    for kind, pick, more in (("fault", max, []), ("symptom", min, unknown[-2:])):
        if numbers := [number for number, signature in known.items() if signature.kind == kind]:
            return Diagnosis(known[pick(numbers)], [latest[pick(numbers)].strip(), *more], noise, source)
    return Diagnosis(None, unknown[-6:], noise, source)


def read_all(logs: dict[str, list[str]]) -> Diagnosis:
    """The weightiest diagnosis of several logs; among equals, that of the last."""
    each = [read(lines, source) for source, lines in logs.items()]
    best = max(reversed(each), key=lambda diagnosis: diagnosis.weight, default=Diagnosis())
    # A symptom says that the cause is in another log, so an unknown error there is worth showing with it.
    if best.weight == 2:
        best.lines += [line for other in each if other.weight == 1 for line in other.lines]
    best.noise = {why: line for diagnosis in each for why, line in diagnosis.noise.items()}
    return best


def explain(failure: Failure) -> Failure:
    """The failure with its root cause, and only the lines that show it."""
    if failure.message.startswith("a bug"):
        return failure
    evidence = [line for line in failure.evidence if line.strip() and line not in failure.message]
    found = read(evidence)
    if found.signature:
        message = f"{failure.message}\ncause: {found.signature.cause}"
        return Failure(message, found.signature.fix, found.lines, failure.code)
    return Failure(failure.message, failure.fix, found.lines or latest_start(evidence)[-6:], failure.code)

"""From log lines to a root cause."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpubox.diagnosis import signatures
from gpubox.diagnosis.signatures import NOT_USAGE, TROUBLE, USAGE, LogFormat, Signature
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


class Reader:
    """Reads the logs of these programs, and of what all of them stand on: apt, compilers, drivers and systemd."""

    def __init__(self, *formats: LogFormat) -> None:
        self.formats = [*formats, signatures.GENERAL]
        table = [signature for each in self.formats for signature in each.signatures]
        # Of the signatures that match a line the first counts, so a fault goes before a mere symptom.
        self.table = sorted(table, key=lambda signature: ["noise", "fault", "symptom"].index(signature.kind))
        self.harmless = [signature for signature in table if signature.kind == "noise"]

    def latest_start(self, lines: Iterable[str]) -> list[str]:
        """The lines since the last start or the last good answer, without usage text."""
        starts = any_of(each.starts for each in self.formats)
        ends, own_line = any_of(each.ends for each in self.formats), any_of(each.own_line for each in self.formats)
        kept: list[str] = []
        in_usage = ended = False
        for line in lines:
            if starts.search(line) or (ended and own_line.search(line)):
                kept, ended = [], False
            in_usage = bool(re.search(USAGE, line)) or (in_usage and not re.search(NOT_USAGE, line))
            ended = ended or bool(ends.search(line))
            if not in_usage:
                kept.append(line)
        return kept

    def matches(self, lines: Sequence[str]) -> dict[int, Signature]:
        """Each known line's signature, by line number."""
        unique = dict.fromkeys(lines)
        text = "\n".join(unique)
        present = [signature for signature in self.table if re.search(signature.pattern, text, re.MULTILINE)]
        known = {
            line: signature for signature in reversed(present) for line in unique if re.search(signature.pattern, line)
        }
        return {number: known[line] for number, line in enumerate(lines) if line in known}

    def noise_in(self, lines: Sequence[str]) -> dict[str, str]:
        noisy = list(filter(any_of(signature.pattern for signature in self.harmless).search, lines))
        return {signature.cause: noisy[number].strip() for number, signature in reversed(self.matches(noisy).items())}

    def read(self, lines: Sequence[str], source: str = "") -> Diagnosis:
        lines = clean("\n".join(lines)).splitlines()
        noise, latest = self.noise_in(lines), self.latest_start(lines)
        known = self.matches(latest)
        unknown = [
            line.strip() for number, line in enumerate(latest) if number not in known and re.search(TROUBLE, line)
        ]
        # The last fault is the one that stopped the program. Of symptoms, like compile errors, the first is the root.
        if faults := [number for number in known if known[number].kind == "fault"]:
            return Diagnosis(known[faults[-1]], [latest[faults[-1]].strip()], noise, source)
        if symptoms := [number for number in known if known[number].kind == "symptom"]:
            return Diagnosis(known[symptoms[0]], [latest[symptoms[0]].strip(), *unknown[-2:]], noise, source)
        return Diagnosis(None, unknown[-6:], noise, source)

    def read_all(self, logs: dict[str, list[str]]) -> Diagnosis:
        """The weightiest diagnosis of several logs; among equals, that of the last."""
        each = [self.read(lines, source) for source, lines in logs.items()]
        best = max(reversed(each), key=lambda diagnosis: diagnosis.weight, default=Diagnosis())
        # A symptom says that the cause is in another log, so an unknown error there is worth showing with it.
        if best.weight == 2:
            best.lines += [line for other in each if other.weight == 1 for line in other.lines]
        best.noise = {why: line for diagnosis in each for why, line in diagnosis.noise.items()}
        return best

    def explain(self, failure: Failure) -> Failure:
        """The failure with its root cause, and only the lines that show it."""
        if failure.message.startswith("a bug"):
            return failure
        evidence = [line for line in failure.evidence if line.strip() and line not in failure.message]
        found = self.read(evidence)
        if found.signature:
            message = f"{failure.message}\ncause: {found.signature.cause}"
            return Failure(message, found.signature.fix, found.lines, failure.code)
        return Failure(failure.message, failure.fix, found.lines or self.latest_start(evidence)[-6:], failure.code)


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, patterns)) or "(?!)")

"""From log lines to a root cause."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpubox.diagnosis import nvidia_signatures, system_signatures
from gpubox.diagnosis.lines import KERNEL, NOT_USAGE, USAGE, is_error, last, message_at, messages_at, this_boot
from gpubox.diagnosis.signatures import LogFormat, Rank, Signature
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.server.logs import START, clean

GENERAL = LogFormat([*nvidia_signatures.SIGNATURES, *system_signatures.SIGNATURES], starts=f"^{START}")
UNKNOWN = "an error that gpubox does not know"
MOST_LINES = 30


class Explained(Failure):
    """A failure that has its causes and fixes already, and is shown as it is."""


@dataclass
class Diagnosis:
    signature: Signature | None = None
    lines: list[str] = field(default_factory=list)  # the proof, or the likeliest lines when the error is unknown
    source: str = ""
    # Each of these has what a line means, and the line.
    noise: dict[str, str] = field(default_factory=dict)
    also: dict[str, str] = field(default_factory=dict)  # other faults, which it outranks
    past: dict[str, str] = field(default_factory=dict)  # events from before the latest start

    @property
    def cause(self) -> str:
        if self.signature:
            return self.signature.cause
        return UNKNOWN if self.lines else ""

    @property
    def depth(self) -> tuple[int, bool]:
        """How far it is from the root cause: the lower, the nearer."""
        return depth_of(self.signature) if self.signature else (len(Rank), not self.lines)


def depth_of(signature: Signature) -> tuple[int, bool]:
    return signature.rank, signature.kind == "symptom"


class Reader:
    """Reads the logs of these programs, and of what they all depend on: the kernel, drivers, apt, git and systemd."""

    def __init__(self, *formats: LogFormat) -> None:
        self.formats = [*formats, GENERAL]
        self.landmarks = list(dict.fromkeys(word for each in formats for word in each.landmarks))
        table = [signature for each in self.formats for signature in each.signatures]
        # Of the signatures that match a line the first counts, so a broad one must not stand before a deeper one.
        self.table = sorted(table, key=lambda signature: (signature.kind != "noise", depth_of(signature)))

    def latest_start(self, lines: Iterable[str]) -> list[str]:
        """Return the lines since the last start or the last good answer, without usage text."""
        starts = any_of(each.starts for each in self.formats)
        ends = any_of(each.ends for each in self.formats)
        own_line = any_of(each.own_line for each in self.formats)
        preamble = any_of(each.preamble for each in self.formats)
        kept: list[str] = []
        opening: list[str] = []
        in_usage = False
        ended = False
        for line in lines:
            if starts.search(line) or (ended and own_line.search(line)):
                kept = [] if line.startswith(START) else opening
                opening = []
                ended = False
            if preamble.search(line):
                opening = [line]
            elif opening and is_error(line):
                opening = []
            in_usage = bool(re.search(USAGE, line)) or (in_usage and not re.search(NOT_USAGE, line))
            ended = ended or bool(ends.search(line))
            if not in_usage:
                kept.append(line)
        return kept

    def matches(self, lines: Sequence[str], kind: str = "") -> dict[str, Signature]:
        """Return the signature of each known line, in the lines' order. `kind` limits which signatures are used."""
        unique = list(dict.fromkeys(lines))
        text = "\n".join(unique)
        known: dict[str, Signature] = {}
        for signature in self.table:
            if kind and signature.kind != kind:
                continue
            pattern = re.compile(signature.pattern, re.MULTILINE)
            if pattern.search(text):  # one search of the whole text rules most signatures out
                for line in filter(pattern.search, unique):
                    known.setdefault(line, signature._replace(cause=signature.cause_of(line)))
        return {line: known[line] for line in unique if line in known}

    def without_recovered(self, lines: Sequence[str]) -> list[str]:
        """Drop the program's lines from before its last sign of work.

        A fault of the cards or the driver stays, since an engine may go on without them.
        """
        count = last(any_of(each.serves for each in self.formats).pattern, lines)
        known = self.matches(lines[:count])
        lasting = {line for line, signature in known.items() if signature.rank in (Rank.HARDWARE, Rank.DRIVER)}
        return [*(line for line in lines[:count] if line in lasting or KERNEL.search(line)), *lines[count:]]

    def read(self, lines: Sequence[str], source: str = "") -> Diagnosis:
        lines = this_boot(clean("\n".join(lines)).splitlines())
        # Kernel lines from before the server's latest start still count, unless their signature's kind is "event".
        latest = self.latest_start(lines)
        since = set(latest)
        earlier = [line for line in lines if line not in since and KERNEL.search(line)]
        past = self.matches(earlier, "event")
        found = self.root_cause([*without(earlier, past), *self.without_recovered(latest)])
        found.source = source
        found.past = meanings(past)
        found.noise = meanings(self.matches(lines, "noise"))
        return found

    def root_cause(self, lines: Sequence[str]) -> Diagnosis:
        known = self.matches(lines)
        unknown = [number for number, line in enumerate(lines) if line not in known and is_error(line)]
        causes = {number: known[line] for number, line in enumerate(lines) if line in known}
        causes = {number: signature for number, signature in causes.items() if signature.kind != "noise"}
        if not causes:
            return Diagnosis(None, messages_at(lines, unknown[-6:])[-MOST_LINES:])
        root, proof_lines = choose_root(causes, unknown)
        proof = messages_at(lines, proof_lines)[:MOST_LINES]
        faults = {line: signature for line, signature in known.items() if signature.kind in ("fault", "event")}
        also = meanings(faults)
        also.pop(root.cause, None)
        explained = {*proof, *messages_at(lines, [number for number in causes if KERNEL.search(lines[number])])}
        for line in messages_at(lines, unknown[-6:]):
            if KERNEL.search(line) and line not in explained:
                also.setdefault(UNKNOWN, line)
        return Diagnosis(root, proof, also=also)

    def read_all(self, logs: dict[str, list[str]]) -> Diagnosis:
        return deepest([self.read(lines, source) for source, lines in logs.items()])

    def explain(self, failure: Failure) -> Failure:
        """Return the failure with its root cause, and only the lines that show it."""
        if isinstance(failure, Explained) or failure.message.startswith("a bug"):
            return failure
        # Skip lines that the message already quotes, unless they are faults: the failure's own fix is more specific.
        quoted = self.matches([line for line in failure.evidence if line in failure.message])
        deep = [line for line, signature in quoted.items() if signature.kind == "fault"]
        evidence = [line for line in failure.evidence if line not in failure.message or line in deep]
        found = self.read(evidence)
        lines = [line for line in found.lines or self.latest_start(evidence)[-6:] if line not in failure.message]
        if found.signature:
            return Failure(f"{failure.message}\ncause: {found.cause}", found.signature.fix, lines, failure.code)
        return Failure(failure.message, failure.fix, lines, failure.code)


def choose_root(causes: dict[int, Signature], unknown: list[int]) -> tuple[Signature, list[int]]:
    """Return the root cause, and the numbers of the lines that show it."""
    depth = min(map(depth_of, causes.values()))
    candidates = [number for number, signature in causes.items() if depth_of(signature) == depth]
    first = candidates[0]
    if causes[first].kind == "symptom":  # of symptoms, as of compile errors, the first is the root
        return causes[first], [first, *unknown[-2:]]
    root = causes[candidates[-1]]  # the last fault is the one that stopped the program
    return root, [number for number in candidates if causes[number] == root][-3:]


def deepest(each: Sequence[Diagnosis]) -> Diagnosis:
    """Return the diagnosis nearest the root, or among equals the last, with what the others add to it."""
    best = min(reversed(each), key=lambda diagnosis: diagnosis.depth, default=Diagnosis())
    for other in (other for other in each if other is not best):
        best.noise = other.noise | best.noise
        best.past = other.past | best.past
        best.also = best.also | other.also
        if other.cause == UNKNOWN and best.signature and best.signature.kind == "symptom":
            best.lines += other.lines  # a symptom says that the cause is in another log
        elif other.lines and other.lines != best.lines and (other.signature or KERNEL.search(other.lines[-1])):
            best.also[other.cause] = other.lines[0]
    if best.signature:
        best.also.pop(best.cause, None)
    return best


def without(lines: Sequence[str], events: Iterable[str]) -> list[str]:
    """Return the lines that are no part of these events' messages."""
    wanted = set(events)
    parts = {part for number, line in enumerate(lines) if line in wanted for part in message_at(lines, number)}
    return [line for line in lines if line.strip() not in parts]


def meanings(known: dict[str, Signature]) -> dict[str, str]:
    """Return each meaning, with the first line that has it."""
    return {signature.cause: line.strip() for line, signature in reversed(known.items())}


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, patterns)) or "(?!)")

"""The shape of logs, whoever wrote them: which lines are the kernel's, which are errors, and which belong together."""

import re
from collections.abc import Sequence

USAGE = r"(^|[]:] )\s*usage: "
NOT_USAGE = r"\[(info|warning|error)\]|^gpubox: |\berror: |^(INFO|ERROR)|systemd|\.service: "
ERROR = re.compile(
    r"\[error\]|\berror[: ]|^ERROR|\w(Error|Exception)\b:|^E: |^FAILED:|CMake Error|^Error!|\bfatal\b|terminate called"
    r"|Failed with result|: (ERROR|FATAL): |\*\*\* .* Error \d|(错误|出错)："
    r"|(^|: )\d+\.\d\d\.\d{3}\.\d{3} E "  # a time since the start, and then the level
)
# A program's end, as a shell, systemd, Docker or the program reports it. A signal that asks for a stop is no crash.
CRASH = re.compile(
    r"Segmentation fault|Illegal instruction|Bus error|Floating point exception|\bAborted\b|core dumped"
    r"|段错误|核心已转储|code=(dumped|killed), (status=\d+/|signal=)(?!TERM|HUP|INT)"
    r"|exiting due to|^panic: |Assertion .* failed\."
    r"|(code=exited, status=|exited with (code|status) |exit status )(?!0\b|129|130|143)\d"
)
KERNEL = re.compile(r"NVRM|\bkernel: |^\[ *\d+\.\d+\] |^\[\w{3} \w{3} +\d+ [\d:]+ \d{4}\] ")
# What the module says on a healthy host.
ROUTINE = re.compile(
    r"NVRM:? (loading|version|GPU at (PCI:)?\w+:\w+:\S+ (GPU-|has software)|GPU Board Serial|Applied patches| +Patch #"
    r"|.*serial number is|Persistence mode is deprecated|PBI is not supported|Software scheduler|.*RmInitAdapter succ)"
)
BOOT = r"Linux version \d|^-- (Boot|Reboot) "
GAVE_UP = r"NVRM: (No NVIDIA|None of the NVIDIA devices)"
# A card that is too old for any engine, or is kept for a virtual machine.
IGNORED_CARD = r"NVRM: .*(NVIDIA [34]\d\d\S* Legacy drivers|is already bound to (vfio-pci|pci-stub))"
LONGEST = 30


def is_error(line: str) -> bool:
    """Whether the line reports an error. Of the kernel's lines only NVIDIA's count, since a healthy one logs many."""
    if KERNEL.search(line):
        return bool(re.search(r"NVRM|nvidia-(uvm|modeset): .*(ERROR|fatal)", line)) and not ROUTINE.search(line)
    return bool(ERROR.search(line) or CRASH.search(line))


def last(pattern: str, lines: Sequence[str]) -> int:
    """Return how many lines there are up to the last that matches."""
    search = re.compile(pattern).search
    return next((number + 1 for number in reversed(range(len(lines))) if search(lines[number])), 0)


def this_boot(lines: Sequence[str]) -> list[str]:
    """Drop earlier boots. If NVIDIA's module did load, also drop its failed attempts and its lines on ignored cards."""
    lines = lines[last(BOOT, lines) :]
    before = lines[: last("NVRM: loading", lines)]
    failed = last(GAVE_UP, before)
    aside = messages_at(lines, [number for number, line in enumerate(before) if re.search(IGNORED_CARD, line)])
    kept = [*(line for line in lines[:failed] if "NVRM" not in line), *lines[failed:]]
    return [line for line in kept if line.strip() not in aside] if aside else kept


def continues(before: str, line: str) -> bool:
    """Whether the line is more of the message before it."""
    if "NVRM" in before or "NVRM" in line:
        return all("NVRM: " in each and "Xid" not in each and not ROUTINE.search(each) for each in (before, line))
    return not line.strip() or line[0].isspace()


def message_at(lines: Sequence[str], number: int) -> list[str]:
    """Return the whole message that this line is part of. CMake, apt, dpkg and the module write several lines."""
    first = number
    while first > max(0, number - 4) and continues(lines[first - 1], lines[first]):
        first -= 1
    end = number + 1
    while end < min(len(lines), number + LONGEST) and continues(lines[end - 1], lines[end]):
        end += 1
    return [line.strip() for line in lines[first:end] if line.strip()]


def messages_at(lines: Sequence[str], numbers: Sequence[int]) -> list[str]:
    return list(dict.fromkeys(line for number in numbers for line in message_at(lines, number)))

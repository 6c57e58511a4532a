"""Keeping what a hand-written unit says and settings cannot, such as its limits and its sandbox, in a drop-in."""

from __future__ import annotations

import re

from ..runtime import backups, files
from ..runtime.meter import meter
from ..server.spec import Server
from ..system import systemd, units

# The directives of [Service] for which gpubox's unit has its own value, or that suit only the old command.
REPLACED = r"""(?x) Type | (Dynamic)?User | WorkingDirectory | Environment(File)? | Exec(Start|Stop|Reload) | PIDFile
    | Restart\w* | \w*Kill\w* | Timeout\w* | StartLimit\w+ | Standard\w+ | Syslog\w+ | SuccessExitStatus
    | RemainAfterExit | GuessMainPID | NotifyAccess | WatchdogSec | NetworkNamespacePath"""
PREREQUISITES = r"Requires|RequiresMountsFor|BindsTo|Condition\w+|Assert\w+"  # of [Unit]
HEADER = "# From the unit that was here before gpubox. This file is yours, and applies to every release.\n"


def split(text: str) -> tuple[str, dict[str, list[str]]]:
    """Return the unit's text without the lines to keep, and those lines by section."""
    has_prerequisites = re.search(rf"(?m)^\s*({PREREQUISITES})\s*=", text)
    of_unit = f"{PREREQUISITES}|After" if has_prerequisites else "(?!)"
    rest = []
    kept: dict[str, list[str]] = {}
    section = ""
    for line in text.splitlines(keepends=True):
        section = line.strip() if line.lstrip().startswith("[") else section
        name = "".join(re.findall(r"^\s*(\w+)\s*=", line))
        is_limit = section == "[Service]" and name and not re.fullmatch(REPLACED, name)
        if is_limit or (section == "[Unit]" and re.fullmatch(of_unit, name)):
            kept.setdefault(section, []).append(line.strip())
        else:
            rest.append(line)
    return "".join(rest), kept


def move_to_drop_in(server: Server, unit: units.Unit) -> units.Unit:
    """Write those lines into a drop-in, and return the unit without them."""
    text, kept = split(unit.text)
    if not kept:
        return unit
    path = f"{systemd.SYSTEM}/{server['unit']}.service.d/00-adopted.conf"
    drop_in = HEADER + "".join(f"{line}\n" for section, lines in kept.items() for line in (section, *lines))
    backups.keep_if_edited(server["state"], path, drop_in)
    files.write(path, drop_in)
    names = dict.fromkeys(line.partition("=")[0].strip() for lines in kept.values() for line in lines)
    meter.note(f"the unit's {', '.join(names)} will go on applying, from {path}")
    return unit._replace(text=text)

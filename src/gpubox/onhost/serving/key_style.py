"""How an engine takes its API key. On the host a key is always spelt as its engine wants it."""

from __future__ import annotations

import os
import re
from typing import TypedDict

from ..runtime import files
from ..system import units

OURS = "GPUBOX_API_KEY"


class KeyStyle(TypedDict, total=False):
    flag: str
    variable: str  # given this, the key goes by it, and so stays out of the process list
    also_variable: str  # one that a person may have used, though we do not
    file_flag: str  # takes a file with a key on each line
    file_variable: str
    listed: bool  # the flag and the variable take several keys, as a row of CSV


def spelt(style: KeyStyle, key: str) -> str:
    return '"' + key.replace('"', '""') + '"' if style.get("listed") and re.search('[,"]', key) else key


def tokens(style: KeyStyle, key: str) -> list[str]:
    """What clients may send."""
    import csv

    return list(filter(None, next(csv.reader([key]), []) if style.get("listed") else [key]))


def spellings(flag: str | None) -> list[str]:
    """Engines take underscores for a flag's inner hyphens."""
    first, *more = re.split(r"(?<=\w)-", flag or "")
    names = [first] if first else []
    for word in more:
        names = [name + joint + word for name in names for joint in "-_"]
    return names


def flags(style: KeyStyle) -> list[str]:
    return [*spellings(style.get("flag")), *spellings(style.get("file_flag"))]


def variable(style: KeyStyle) -> str:
    return style.get("variable") or OURS


def variables(style: KeyStyle) -> list[str]:
    """All that the engine reads a key from."""
    return list(filter(None, (style.get("variable"), style.get("also_variable"), style.get("file_variable"))))


def given(style: KeyStyle, argv: list[str], environment: dict[str, str], workdir: str) -> str:
    """The key that an engine has when it is started like this. Listed keys add up; otherwise the last flag counts."""
    keys = units.options(argv, *spellings(style.get("flag")))[0 if style.get("listed") else -1 :]
    keys += [environment.get(style.get("variable", ""), ""), environment.get(style.get("also_variable", ""), "")]
    paths = [
        *units.options(argv, *spellings(style.get("file_flag"))),
        environment.get(style.get("file_variable", ""), ""),
    ]
    for path in filter(None, paths):
        lines = files.read(os.path.join(workdir, path)).splitlines()
        keys += [spelt(style, line) for line in lines if not line.startswith("#")]
    found = list(dict.fromkeys(filter(None, keys)))
    return ",".join(found if style.get("listed") else found[:1])


def without(style: KeyStyle, argv: list[str]) -> list[str]:
    names = flags(style)
    return [word for before, word in zip(["", *argv], argv) if before not in names and word.split("=")[0] not in names]


def in_line(style: KeyStyle) -> str:
    """The pattern of a key's flag and its value, as a unit has them."""
    names = "|".join(map(re.escape, flags(style))) or "(?!)"
    return rf"""\s+(?:{names})[=\s]+("(?:\\.|[^"\\])*"|'[^']*'|\S+)"""


def file_text(style: KeyStyle, key: str) -> str:
    return units.variables_text({variable(style): key})


def lines(style: KeyStyle, key_file: str) -> list[str]:
    """The lines that give a unit its key. An engine takes an empty one for none, and half a key for a whole one."""
    is_whole = f'[ -n "$${variable(style)}" ] && [ "$$(tail -c 1 {key_file} | wc -l)" = 1 ]'
    guard = f'{is_whole} || {{ echo "gpubox: the API key is empty or cut short"; exit 1; }}'
    return [f"EnvironmentFile={key_file}", f"ExecStartPre=+/bin/sh -c '{guard}'"]


def arguments(style: KeyStyle, value: str) -> list[str]:
    return [] if "variable" in style else [style["flag"], value]


def with_key(style: KeyStyle, unit: str, key_file: str) -> str:
    """The unit, taking its key from a file that only root can read."""

    def keyed(start: re.Match[str]) -> str:
        return "\n".join([*lines(style, key_file), " ".join([start[0], *arguments(style, f"${{{OURS}}}")])])

    return re.sub(units.START_LINE, keyed, unit)

"""Reading the API key of an engine that checks one itself, as a hand-built server may. gpubox gives an engine none."""

from __future__ import annotations

import csv
import os
import re
from typing import TypedDict

from ..runtime import files
from ..system import units


class KeyStyle(TypedDict, total=False):
    """The ways in which an engine can be given a key."""

    flag: str
    variable: str
    also_variable: str
    file_flag: str  # takes a file with a key on each line
    file_variable: str
    listed: bool  # the flag and the variable take several keys, as a row of CSV


def spellings(flag: str | None) -> list[str]:
    """Return the flag with each of its inner hyphens as a hyphen or an underscore, as engines accept it."""
    first, *more = re.split(r"(?<=\w)-", flag or "")
    names = [first] if first else []
    for word in more:
        names = [name + joint + word for name in names for joint in "-_"]
    return names


def flags(style: KeyStyle) -> list[str]:
    return [*spellings(style.get("flag")), *spellings(style.get("file_flag"))]


def variables(style: KeyStyle) -> list[str]:
    return list(filter(None, (style.get("variable"), style.get("also_variable"), style.get("file_variable"))))


def split(style: KeyStyle, value: str) -> list[str]:
    """Return the keys in a flag's or a variable's value."""
    keys = next(csv.reader([value]), []) if style.get("listed") else [value]
    return list(filter(None, keys))


def given(style: KeyStyle, argv: list[str], environment: dict[str, str], workdir: str) -> list[str]:
    """Return the keys that an engine takes when it is started like this."""
    takes_several = style.get("listed", False)
    in_flags = units.flag_values(argv, *spellings(style.get("flag")))
    values = in_flags if takes_several else in_flags[-1:]
    values += [environment.get(name, "") for name in (style.get("variable"), style.get("also_variable")) if name]
    keys = [key for value in values for key in split(style, value)]
    paths = units.flag_values(argv, *spellings(style.get("file_flag")))
    paths.append(environment.get(style.get("file_variable", ""), ""))
    for path in filter(None, paths):
        lines = files.read(os.path.join(workdir, path)).splitlines()
        keys += [line for line in lines if line and not line.startswith("#")]
    keys = list(dict.fromkeys(keys))
    return keys if takes_several else keys[:1]


def without(style: KeyStyle, argv: list[str]) -> list[str]:
    """Return the command without the key's flags and their values."""
    names = flags(style)
    kept = []
    for previous, word in zip(["", *argv], argv):
        if previous not in names and word.partition("=")[0] not in names:
            kept.append(word)
    return kept


def flag_pattern(style: KeyStyle) -> str:
    """Return a pattern for a key's flag and its value, as a unit or a script has them."""
    names = "|".join(map(re.escape, flags(style))) or "(?!)"
    return rf"""[ \t]+(?:{names})[= \t]+("(?:\\.|[^"\\])*"|'[^']*'|\S+)"""


def key_variables(style: KeyStyle, unit: units.Unit) -> set[str]:
    """Name the unit's variables that hold a key."""
    named = [value.strip("${}") for value in units.flag_values(unit.argv, *flags(style)) if "$" in value]
    return {*named, *variables(style)} - {""}


def is_in(style: KeyStyle, unit: units.Unit) -> bool:
    """Whether the unit gives its engine a key, as far as this user can see."""
    in_command = re.findall(flag_pattern(style), "\n".join([unit.last("ExecStart"), *units.scripts_in(unit.argv)]))
    has_flag = any(value not in ('""', "''") for value in in_command)
    return has_flag or any(map(unit.variables.get, key_variables(style, unit))) or bool(of_unit(style, unit))


def of_unit(style: KeyStyle, unit: units.Unit) -> list[str]:
    """Return the keys in the unit, or in a file that it names."""
    return given(style, unit.expanded_argv, unit.variables, unit.workdir)


def unit_without_key(style: KeyStyle, unit: units.Unit) -> str:
    return re.sub(flag_pattern(style), "", units.without(unit.text, key_variables(style, unit)))

"""An engine's flags as a table, which serves both ways: from settings to a command line, and back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Flag(NamedTuple):
    setting: str
    spellings: str  # as "--port -p". The first is the one that is written
    default: Any = None  # the engine's own. False makes it a switch, and text keeps a value from being read as a number
    variable: str = ""  # by which a hand-built server may give the value in place of the flag

    @property
    def names(self) -> list[str]:
        return self.spellings.split()


def find_flag(table: Sequence[Flag], setting: str, default: object = None) -> Flag:
    """Return the setting's flag, or else one with no spelling."""
    return next((flag for flag in table if flag.setting == setting), Flag(setting, "", default))


def to_number(written: str | None) -> float | str | None:
    """Return the number that the text spells, or else the text."""
    if not (written and re.fullmatch(r"-?\d+(\.\d+)?", written)):
        return written
    return float(written) if "." in written else int(written)


def format_flags(table: Sequence[Flag], values: Mapping[str, object]) -> list[str]:
    """Return the flags of those settings that have a value, in the table's order."""
    words = []
    for flag in table:
        value = values.get(flag.setting)
        if value is None or value is False:
            continue
        words.append(flag.names[0])
        if isinstance(value, list):
            words.append(",".join(map(str, value)))
        elif value is not True:
            words.append(str(value))
    return words


def parse_flags(table: Sequence[Flag], words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that the words give, over the engine's defaults, and the words that are left."""
    by_name = {name: flag for flag in table for name in flag.names}
    values = {flag.setting: flag.default for flag in table if flag.default is not None}
    unknown = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        flag = by_name.get(name) or by_name.get(name.replace("_", "-"))
        if not flag:
            unknown.append(word)
        elif flag.default is False:
            values[flag.setting] = True
        else:
            values[flag.setting] = typed(flag, value if equals else next(remaining, ""))
    return values, unknown


def typed(flag: Flag, written: str) -> Any:
    """Convert a flag's value to the type of its default."""
    if isinstance(flag.default, list):
        return [to_number(item) for item in written.split(",")]
    return written if isinstance(flag.default, str) else to_number(written)

"""An engine's flags as a table, which gives both directions: settings to a command line, and back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Flag(NamedTuple):
    setting: str
    spellings: str  # as "--port -p". The first is the one that is written
    default: Any = None  # the engine's own. False makes it a switch, and text keeps a value from being read as a number

    @property
    def names(self) -> list[str]:
        return self.spellings.split()


def find(table: Sequence[Flag], setting: str, default: object = None) -> Flag:
    """The setting's flag, or else one with no spelling."""
    return next((flag for flag in table if flag.setting == setting), Flag(setting, "", default))


def number(written: str | None) -> float | str | None:
    if not (written and re.fullmatch(r"-?\d+(\.\d+)?", written)):
        return written
    return float(written) if "." in written else int(written)


def spell(table: Sequence[Flag], values: Mapping[str, object]) -> list[str]:
    """The flags of those settings that have a value, in the table's order."""
    words = []
    for flag in table:
        value = values.get(flag.setting)
        if value is True:
            words.append(flag.names[0])
        elif value is not None and value is not False:
            words += [flag.names[0], ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return words


def parse(table: Sequence[Flag], words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The settings that these words give, with the engine's defaults for the rest; and the words that are left."""
    known = {name: flag for flag in table for name in flag.names}
    values = {flag.setting: flag.default for flag in table if flag.default is not None}
    other = []
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if flag := known.get(name) or known.get(name.replace("_", "-")):
            values[flag.setting] = flag.default is False or typed(flag, value if equals else next(rest, ""))
        else:
            other.append(word)
    return values, other


def typed(flag: Flag, written: str) -> Any:
    if isinstance(flag.default, list):
        return [number(item) for item in written.split(",")]
    return written if isinstance(flag.default, str) else number(written)

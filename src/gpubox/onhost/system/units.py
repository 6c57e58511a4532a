"""systemd unit files: quoting for them, and parsing one that the user may have written."""

from __future__ import annotations

import glob
import os
import re
import shlex
from typing import Container, NamedTuple

from ..runtime import files, redaction
from . import systemd
from .systemd import SYSTEM

TRIAL = "/run/systemd/system.control"  # outranks /etc, and is gone after a power cut
RELEASE = "GPUBOX_RELEASE"  # in a unit and in its process, this variable names the release
SCRIPT_BYTES = 1 << 16
START_LINE = r"(?m)^[ \t]*ExecStart[ \t]*=(.*)$"


def literal(text: str) -> str:
    """Escape a value that systemd takes up to the end of its line, such as that of WorkingDirectory=."""
    return text.replace("%", "%%")


def quoted(text: str) -> str:
    plain = re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII)
    return text if plain else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def assignment(name: str, value: str) -> str:
    return quoted(literal(f"{name}={value}"))


def command_line(argv: list[str]) -> str:
    """Quote a command for ExecStart=. systemd expands variables in the arguments, but not in the program's path."""
    words = [*argv[:1], *map(escaped, argv[1:])]
    return " ".join(quoted(literal(word)) for word in words)


def escaped(argument: str) -> str:
    """Escape an argument's dollar signs, but for a reference to a secret, which systemd is to expand."""
    return re.sub(rf"\${redaction.REFERENCE}", rf"${{{redaction.PREFIX}\1}}", argument.replace("$", "$$"))


def unescaped(argument: str) -> str:
    dollar_or_secret = rf"\$\$|\$\{{{redaction.PREFIX}(\w+)\}}"
    return re.sub(dollar_or_secret, lambda found: redaction.reference(found[1]) if found[1] else "$", argument)


def words(line: str) -> list[str]:
    try:
        return [word.replace("%%", "%") for word in shlex.split(line)]
    except ValueError:
        return []


def flag_values(argv: list[str], *names: str) -> list[str]:
    """Return every value that these flags are given, in order."""
    parts = []
    for word in argv:
        parts += word.split("=", 1) if word.startswith("--") else [word]
    return [value for name, value in zip(parts, parts[1:]) if name in names]


def flag_value(argv: list[str], *names: str, default: str = "") -> str:
    """Return the value of the first of these flags that is given. Of a repeated flag, the last value counts."""
    for name in names:
        if values := flag_values(argv, name):
            return values[-1]
    return default


def settings(text: str, name: str) -> list[str]:
    """Return the values of a setting. An empty value clears those before it."""
    values: list[str] = []
    for value in re.findall(rf"(?m)^[ \t]*{name}[ \t]*=(.*)$", text):
        values = [*values, value.strip()] if value.strip() else []
    return values


def environment(text: str) -> dict[str, str]:
    pairs = (word.partition("=") for line in settings(text, "Environment") for word in words(line))
    return {name: value for name, _, value in pairs}


def without(text: str, names: Container[str]) -> str:
    """Return the unit's text without these variables."""

    def rest(line: re.Match[str]) -> str:
        given = environment(line[0])
        kept = [assignment(name, value) for name, value in given.items() if name not in names]
        if len(kept) == len(given):
            return line[0]
        return f"Environment={' '.join(kept)}\n" if kept else ""

    return re.sub(r"(?m)^[ \t]*Environment[ \t]*=.*\n?", rest, text)


def variables_text(variables: dict[str, str]) -> str:
    """Return the text of an EnvironmentFile."""
    return "".join(f'{name}="' + re.sub(r'(["\\`$])', r"\\\1", value) + '"\n' for name, value in variables.items())


def variables_in(path: str) -> dict[str, str]:
    """Read the variables of an EnvironmentFile."""
    lines = re.findall(r"(?m)^[ \t]*(\w+)=(.*)", files.read(path))
    return {name: unquoted(value.strip()) for name, value in lines}


class Unit(NamedTuple):
    """A unit as it is on disk, whether or not systemd has reloaded it."""

    path: str
    text: str
    drop_ins: dict[str, str]

    def last(self, name: str) -> str:
        """Return the value of the setting that is in force."""
        values = settings(self.whole, name)
        return values[-1] if values else ""

    @property
    def whole(self) -> str:
        return "\n".join([self.text, *self.drop_ins.values()])

    @property
    def argv(self) -> list[str]:
        command = words(self.last("ExecStart"))
        if not command:
            return []
        return [command[0].lstrip("-@+!"), *map(unescaped, command[1:])]

    @property
    def expanded_argv(self) -> list[str]:
        """The command with its variables filled in, as systemd does that."""
        variables = self.variables

        def value(found: re.Match[str]) -> str:
            is_reference = not found[1] or found[1].startswith(redaction.PREFIX)
            return unescaped(found[0]) if is_reference else variables.get(found[1], "")

        command = self.argv[:1]
        for word in words(self.last("ExecStart"))[1:]:
            if re.fullmatch(r"\$\w+", word):
                command += words(variables.get(word[1:], ""))
            else:
                command.append(re.sub(r"\$\$|\$\{(\w+)\}", value, word))
        return command

    @property
    def workdir(self) -> str:
        return self.last("WorkingDirectory").lstrip("-").replace("%%", "%")

    @property
    def log(self) -> str:
        """The file that takes its output, or "" for the journal."""
        kind, _, path = self.last("StandardOutput").partition(":")
        return path.replace("%%", "%") if kind in ("append", "file", "truncate") else ""

    @property
    def variables(self) -> dict[str, str]:
        """The variables that it sets: in its own file, in drop-ins, and in files that this user can read."""
        found = environment(self.whole)
        for path in settings(self.whole, "EnvironmentFile"):
            found.update(variables_in(path.lstrip("-")))
        return found

    @property
    def overriding(self) -> list[str]:
        """The drop-ins that replace its command."""
        return [path for path, text in self.drop_ins.items() if re.search(START_LINE, text)]


def unquoted(value: str) -> str:
    if value.startswith("'") and value.endswith("'"):
        return value[1:-1]
    if value.startswith('"') and value.endswith('"'):
        value = value[1:-1]
    return re.sub(r"\\(.)", r"\1", value)


def on_disk(name: str) -> Unit:
    path = path_of(name)
    return Unit(path, read_joined(path), {drop_in: read_joined(drop_in) for drop_in in drop_ins_of(name)})


def read_joined(path: str) -> str:
    """Read a unit file, and join the lines that end in a backslash to the next."""
    continued_line = r"(?m)^([^#;\n].*?)[ \t]*\\\n(?:.*\\\n)*.*"
    return re.sub(continued_line, lambda line: re.sub(r"\s*\\\n\s*", " ", line[0]), files.read(path))


def local(*more: str) -> dict[str, Unit]:
    """Return the services whose files are in /etc, and these others, by name."""
    paths = [path for path in glob.glob(f"{SYSTEM}/*.service") if not os.path.islink(path)]
    names = {os.path.splitext(os.path.basename(path))[0] for path in paths}
    return {name: on_disk(name) for name in sorted({*names, *more})}


def scripts_in(argv: list[str]) -> list[str]:
    """Read the small files that a command names, since the user may start the engine from a script."""
    paths = [word for word in argv if os.path.isfile(word) and not word.startswith(files.STATE)]
    return [files.read(path) for path in paths if files.size(path) < SCRIPT_BYTES]


def paths_in(argv: list[str], workdir: str) -> list[str]:
    """Return all that may be a path in a command or its scripts: a word, a flag's value, or an item of a list."""
    words = list(argv)
    for script in scripts_in(argv):
        words += [word.strip("\"'") for word in script.split()]
    parts = [part for word in words for part in (word, *re.split("[=,]", word))]
    return [os.path.join(workdir or "/", part) for part in parts if part.isprintable() and part.strip("/.")]


def drop_ins_of(name: str) -> list[str]:
    """Return the unit's drop-ins in the order of their names. Of two with one name, that in /etc counts."""
    by_name = {}
    for folder in ("/lib/systemd/system", "/usr/local/lib/systemd/system", "/run/systemd/system", SYSTEM):
        for path in glob.glob(f"{folder}/{name}.service.d/*.conf"):
            by_name[os.path.basename(path)] = path
    return [by_name[file_name] for file_name in sorted(by_name)]


def own_path(name: str) -> str:
    return f"{SYSTEM}/{name}.service"


def path_of(name: str) -> str:
    """Return the unit's file: the one in /etc, or else wherever systemd has found one, even if it is masked."""

    def has_text(path: str) -> bool:
        return os.path.isfile(path) and os.path.getsize(path) > 0 and path != trial_path(name)

    if has_text(own_path(name)):
        return own_path(name)
    return next(filter(has_text, (systemd.state(name).fragment, f"/lib/systemd/system/{name}.service")), own_path(name))


def trial_path(name: str) -> str:
    return f"{TRIAL}/{name}.service"

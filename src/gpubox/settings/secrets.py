"""Secrets on the controller: getting them from the environment or a prompt, and keeping them out of all output."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.runtime.redaction import MASK

VARIABLES = {"ssh": "GPUBOX_SSH_PASSWORD", "sudo": "GPUBOX_SUDO_PASSWORD", "api": "GPUBOX_API_KEY", "hub": "HF_TOKEN"}
PROMPTS = {"ssh": "SSH password (or key passphrase)", "sudo": "sudo password"}
VARIABLE_SECTIONS = ("environment", "defines")  # of the engine and of CMake. The user names their keys
SECRET_SECTION = "alerts"  # all of it counts as secret, since a webhook's token may be anywhere in a command

Values = dict[str, Any]


class Secrets:
    def __init__(self, prompt: Callable[[str], str | None] = lambda _: None) -> None:
        self.prompt = prompt
        self.prompt_lock = threading.Lock()
        self.values: dict[str, str | None] = {}  # by kind, as in VARIABLES
        self.in_settings: set[str] = set()
        for kind, variable in VARIABLES.items():
            if value := os.environ.get(variable):
                require_usable(kind, value)
                self.values[kind] = value

    def known(self, kind: str) -> str | None:
        return self.values.get(kind)

    def ask(self, kind: str, whose: str) -> str | None:
        """Return the secret of this kind, and prompt for it if that has not been tried yet."""
        with self.prompt_lock:
            if kind not in self.values:
                self.values[kind] = self.prompt(f"{PROMPTS[kind.split()[0]]} for {whose}: ")
            return self.values[kind]

    def learn(self, settings: Values) -> None:
        """Note the secrets in these settings, so that `redact` hides them from now on."""
        for key, value in texts_in(settings):
            if is_in_secret_section(key):
                self.in_settings |= {value} - {redaction.NONE}
            elif not re.fullmatch(redaction.REFERENCE, value):
                name = variable_name(key).upper() or key.rpartition(".")[2]
                self.in_settings.update(filter(is_distinctive, redaction.secrets_in(name, value)))

    def redact(self, text: str) -> str:
        """Hide the secrets in any output.

        Passwords are not looked for, since none is ever shown and one may be a word.
        """
        longest_first = sorted(self.in_settings, key=len, reverse=True)
        for secret in filter(None, (*longest_first, self.known("api"), self.known("hub"))):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        return redaction.redact(text)

    def redact_settings(self, value: Any, key: str = "") -> Any:
        """Redact settings before they are quoted, after which `redact` might not recognise a secret."""
        if isinstance(value, dict):
            return {name: self.redact_settings(item, join(key, name)) for name, item in value.items()}
        if is_secret_variable(key, value):
            return MASK
        return self.redact(value) if isinstance(value, str) else value

    def split(self, settings: Values, section: str = "") -> tuple[Values, Values]:
        """Return the settings that --save may write, and those that hold a secret."""
        public: Values = {}
        secret: Values = {}
        for name, value in settings.items():
            if isinstance(value, dict):
                for part, inner in zip((public, secret), self.split(value, join(section, name)), strict=True):
                    if inner:
                        part[name] = inner
                continue
            line = f"{name}={' '.join(map(str, value)) if isinstance(value, list) else value}"
            is_secret = is_secret_variable(join(section, name), value) or self.redact(line) != line
            (secret if is_secret else public)[name] = value
        return public, secret


def redact_argument(word: str) -> str:
    """Redact a word of the command line, before it is quoted."""
    key, equals, value = word.removeprefix("--set=").partition("=")
    is_plain = value == redaction.NONE or re.fullmatch(redaction.REFERENCE, value)
    if equals and not is_plain and (is_in_secret_section(key) or is_secret_variable(key, value)):
        return word.removesuffix(value) + MASK
    return word


def without_secrets(value: Any, left_out: list[str], key: str = "") -> Any:
    """Drop secret variables, and strip URLs of their logins and tokens. Add the keys of both to `left_out`."""
    if isinstance(value, list):
        return [without_secrets(item, left_out, key) for item in value]
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            if item == MASK or is_secret_variable(join(key, name), item):
                left_out.append(join(key, name))
            else:
                kept[name] = without_secrets(item, left_out, join(key, name))
        return kept
    if isinstance(value, str) and redaction.public_url(value) != redaction.as_references(value):
        left_out.append(key)
        return redaction.public_url(value)
    return value


def require_usable(kind: str, value: str) -> None:
    goes_in_header = kind in ("api", "hub")
    if goes_in_header and not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
        rule = "printable ASCII, with no line break and no space at either end"
        raise Failure(f"{VARIABLES[kind]} must be {rule}", code=USAGE)
    if re.search(r"[\r\n]", value):
        raise Failure(f"{VARIABLES[kind]} must be one line", code=USAGE)


def join(section: str, name: str) -> str:
    return f"{section}.{name}" if section else name


def texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in the settings, with its dotted key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, join(key, name))
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, key)
    elif isinstance(value, str):
        yield key, value


def is_in_secret_section(key: str) -> bool:
    return key.partition(".")[0] == SECRET_SECTION


def variable_name(key: str, sections: tuple[str, ...] = VARIABLE_SECTIONS) -> str:
    """Return NAME of a key such as serve.environment.NAME, and "" for a key outside these sections."""
    section, _, name = key.rpartition(".")
    return name if section.endswith(sections) else ""


def engine_variable(key: str) -> str:
    """Return the name of the engine's variable that this key sets. Only such a secret is held by the host."""
    return variable_name(key, ("environment",))


def is_secret_variable(key: str, value: object) -> bool:
    """Whether the setting is a secret by its name. This decides what is shown, saved, exported and remembered."""
    return redaction.is_named_secret(variable_name(key), value)


def is_distinctive(secret: str) -> bool:
    """Whether to hide this secret wherever it appears. A short one or a number could stand for anything."""
    return len(secret) >= redaction.SHORTEST and not secret.isdigit()

"""Secrets come from the environment or a prompt, are asked for once, and are kept out of all output."""

import os
import re
import threading
from collections.abc import Callable
from typing import Any

from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.errors import USAGE, Failure

VARIABLES = {"ssh": "GPUBOX_SSH_PASSWORD", "sudo": "GPUBOX_SUDO_PASSWORD", "api": "GPUBOX_API_KEY", "hub": "HF_TOKEN"}
WHOLLY_SECRET = "alerts"  # a webhook's token may be anywhere in its command
ENVIRONMENT = "environment"
PROMPTS = {"ssh": "SSH password (or key passphrase)", "sudo": "sudo password"}


class Secrets:
    def __init__(self, prompt: Callable[[str], str | None] = lambda _: None) -> None:
        self.prompt = prompt
        self.asking = threading.Lock()
        self.written: set[str] = set()
        self.values: dict[str, str | None] = {
            kind: os.environ[name] for kind, name in VARIABLES.items() if os.environ.get(name)
        }
        for kind, value in self.values.items():
            in_header = kind in ("api", "hub")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?" if in_header else r"[^\r\n]+", value or ""):
                what = "printable ASCII, with no line break and no space at either end" if in_header else "one line"
                raise Failure(f"{VARIABLES[kind]} must be {what}", code=USAGE)

    def known(self, kind: str) -> str | None:
        return self.values.get(kind)

    def ask(self, kind: str, whose: str) -> str | None:
        with self.asking:
            if kind not in self.values:
                self.values[kind] = self.prompt(f"{PROMPTS[kind.split()[0]]} for {whose}: ")
            return self.values[kind]

    def watch(self, settings: object, name: str = "") -> None:
        """Learn the secrets that a person has put into these settings."""
        if name == WHOLLY_SECRET and isinstance(settings, dict):
            self.written.update(str(value) for value in settings.values() if value != redaction.NONE)
        elif name == ENVIRONMENT and isinstance(settings, dict):
            for variable, value in settings.items():
                self.watch(value, variable.upper())
        elif isinstance(settings, dict):
            for key, value in settings.items():
                self.watch(value, key)
        elif isinstance(settings, list):
            for value in settings:
                self.watch(value, name)
        elif isinstance(settings, str) and not re.fullmatch(redaction.REFERENCE, settings):
            # A short one or a number could stand for anything, so it is masked only in its URL or after its name.
            words = redaction.secrets_in(name, settings)
            self.written.update(word for word in words if len(word) >= redaction.SHORTEST and not word.isdigit())

    def masked(self, settings: Any, name: str = "") -> Any:
        """For settings that are to be quoted, after which `mask` might not know them."""
        if name == ENVIRONMENT and isinstance(settings, dict):
            settings = {
                key: redaction.MASK if redaction.is_named_secret(key, value) else value
                for key, value in settings.items()
            }
        if isinstance(settings, dict):
            return {key: self.masked(value, key) for key, value in settings.items()}
        return self.mask(settings) if isinstance(settings, str) else settings

    def mask(self, text: str) -> str:
        """The one place where output is masked. Passwords never reach it, and a short one would mangle names."""
        for value in filter(None, (*sorted(self.written, key=len, reverse=True), self.known("api"), self.known("hub"))):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", redaction.MASK, text)
        return redaction.redact(text)

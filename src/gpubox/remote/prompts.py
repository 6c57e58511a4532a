"""Answering what the OpenSSH client asks. It has no terminal, so each question comes here by way of `askpass`."""

import contextlib
import hmac
import json
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator

from gpubox.onhost.runtime.errors import Failure
from gpubox.remote import askpass, tcp
from gpubox.remote.login import Login, asks_for_password, changed_key

PROGRAM = "gpubox-askpass"
NEW_KEY = r"(?s)The authenticity of host '([^\s']+).*?(\S+) key fingerprint is:? (SHA256:[\w+/]+|\S+)"
KEY_FILE = r"Enter passphrase for (?:key )?'?(.*?)'?: ?$"


def ask_users_program(question: str) -> str | None:
    """Return the answer of the user's own SSH_ASKPASS, if plain ssh would use that."""
    program = os.environ.get("SSH_ASKPASS")
    if not (program and os.environ.get("SSH_ASKPASS_REQUIRE") in ("force", "prefer")):
        return None
    asked = subprocess.run([program, question], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    return None if asked.returncode else os.fsdecode(asked.stdout).partition("\n")[0]


class Prompts:
    def __init__(self, login: Login) -> None:
        self.login = login
        self.token = os.urandom(16).hex()
        self.listener = tcp.Listener(self.serve)
        self.begin(lambda: None)

    def begin(self, stop: Callable[[], None]) -> None:
        """Get ready for a new ssh. `stop` ends it, since left without an answer it would try an empty password."""
        self.stop = stop
        self.failure: Failure | None = None  # why it was stopped
        self.passwords: dict[str, Iterator[str]] = {}
        self.shown: list[str] = []  # the hosts whose new key has been shown
        self.idle_since: float | None = time.monotonic()  # None while a question is open

    @property
    def environment(self) -> dict[str, str]:
        return {
            "DISPLAY": "none",  # before 8.4, ssh uses the program only if there is one
            **os.environ,
            "SSH_ASKPASS": shutil.which(PROGRAM, path=sysconfig.get_path("scripts")) or PROGRAM,
            "SSH_ASKPASS_REQUIRE": "force",
            askpass.VARIABLE: f"{self.listener.port} {self.token}",
        }

    def serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError), connection, connection.makefile("rb") as file:
            token, kind, question = json.loads(file.readline(1 << 16))
            if not hmac.compare_digest(token, self.token):
                return
            self.idle_since = None
            answer = self.answer(kind, re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", "", question))
            self.idle_since = time.monotonic()
            if self.failure:
                self.stop()
            elif answer is not None:
                connection.sendall(os.fsencode(answer) + b"\n")

    def answer(self, kind: str, question: str) -> str | None:
        if kind == "none":  # a notice, such as to touch a hardware key
            self.login.tell(question)
            return None
        if new := re.match(NEW_KEY, question):
            return self.accept(question, *new.groups())
        key_file = re.match(KEY_FILE, question)
        if key_file or asks_for_password(question):
            whose = key_file[1] if key_file else self.whose(question)
            answer = next(self.passwords.setdefault(question, self.login.passwords(whose, may_ask=True)), None)
        else:
            answer = self.login.answer(question)
        answer = ask_users_program(question) if answer is None else answer
        if answer is None and not (key_file or kind):  # ssh can skip a passphrase or a confirmation, and try on
            self.failure = self.login.refused([f"with no answer left for: {question.strip()}"])
        return answer

    def whose(self, question: str) -> str:
        """Say whose password is wanted, since a jump host asks too."""
        destination = self.login.destination
        named = re.match(r"\(?(\S+@[^\s')]+)", question)
        ours = not named or named[1].rpartition("@")[2] in (destination.address, destination.get("hostkeyalias"))
        return named[1] if named and not ours else destination.name

    def accept(self, question: str, name: str, kind: str, fingerprint: str) -> str:
        if "keys of different type" in question:
            self.failure = changed_key(name, fingerprint, self.login.destination.known_hosts[0])
            return "no"
        self.shown.append(name)
        kept = "kept nowhere" if self.login.destination.known_hosts[0] == os.devnull else "recorded in known_hosts"
        self.login.tell(f"new host key for {name}, {kept}: {kind} {fingerprint}")
        return "yes"

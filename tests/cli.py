"""Running the real command."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.forked import Forked
from tests.lab.system import until

REAL = bool(os.environ.get("GPUBOX_TEST_REAL"))  # ./inv test --real
GPUBOX = str(Path(sys.executable).with_name("gpubox"))
FIRST_KEYS = set()  # that commands have printed for new servers

# A suite that a script starts with & ignores SIGINT, and so would the commands that it runs.
signal.signal(signal.SIGINT, signal.default_int_handler)


def environment(**more):
    """Ours, without anybody's secrets, agent or proxy, and with Python's cache of compiled code."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GPUBOX_", "HF_TOKEN", "SSH_AUTH", "PYTHONDONTWRITEBYTECODE"))
        and not name.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in more.items()}


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def host(self):
        return self.json["hosts"][0]

    @property
    def statuses(self):
        return {step["name"]: step["status"] for step in self.host["steps"]}

    @property
    def busy(self):
        """The steps that were anything but ok."""
        return [name for name, status in self.statuses.items() if status != "ok"]


class Running:
    def __init__(self, *args, program=None, forked=False, env=None, cwd=None, stdin=None):
        argv, env = [*(program or [GPUBOX]), *map(str, args)], environment(**env or {})
        pipe = subprocess.PIPE
        self.stdin, self.heard = stdin, b""
        if forked and not program:
            self.process = Forked(argv, env, cwd)
        else:
            self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=env, cwd=cwd)

    def until_said(self, text):
        """Return once the command has written this to stderr."""
        while text.encode() not in self.heard:
            assert select.select([self.process.stderr], [], [], 400)[0], f"no {text!r} in {self.heard.decode()}"
            more = os.read(self.process.stderr.fileno(), 1 << 16)
            assert more, f"it ended with no {text!r} in {self.heard.decode()}"
            self.heard += more
        return self

    def until(self, condition, seconds, what):
        """Return once the condition holds. If the command or the time ends first, fail with what the command said."""
        try:
            until(lambda: self.process.poll() is not None or condition(), seconds, what)
        except TimeoutError as error:
            self.process.kill()
            raise TimeoutError(f"{error}:\n{self.wait(None).text}") from None
        assert self.process.poll() is None, f"it ended before {what}:\n{self.wait(None).text}"
        return self

    def wait(self, code=0, seconds=400):
        try:
            out, err = self.process.communicate(self.stdin, timeout=seconds)
        finally:
            self.process.kill()
        ran = Ran(self.process.returncode, out, self.heard.decode() + err)
        FIRST_KEYS.update(re.findall(r"(sk-\w+)  \(shown only this once", ran.text))
        assert code in (None, ran.code), f"exit {ran.code}\n{ran.err}\n{ran.out}"
        assert "a bug in gpubox" not in ran.text and "Traceback" not in ran.err, ran.text
        return ran

    def kill(self):
        self.process.kill()
        self.process.communicate()


def gpubox(*args, code=0, **options):
    return Running(*args, **options).wait(code)

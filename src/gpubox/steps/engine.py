"""What the service and verify steps ask of an engine. Each recipe has one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, ClassVar

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.serving.server import Server
from gpubox.settings.common import Serve
from gpubox.steps.step import Host

Paths = Mapping[str, str]  # where each earlier step's result is


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]


@dataclass
class Engine:
    host: Host
    serve: Serve
    workdir: str

    program: ClassVar[str]  # the step whose result is run
    source: ClassVar[str] = ""  # the step that knows the program's commit
    copied: ClassVar[bool] = False  # each release has its own copy of the program

    def command(self, paths: Paths) -> Command:
        raise NotImplementedError

    def by_hand(self, paths: Paths) -> Command:
        """The command for somebody who runs it in a shell."""
        return self.command(paths)

    def read(self, command: Command) -> dict[str, Any]:
        """From a command back to its settings. Commands that mean the same give the same."""
        raise NotImplementedError

    def model_in(self, argv: list[str]) -> str:
        raise NotImplementedError

    def server(self) -> Server:
        raise NotImplementedError

    def gpu_check(self, paths: Paths) -> list[str]:
        """A command that fails when a new process cannot reach the GPUs."""
        raise NotImplementedError

    def ports(self) -> list[int]:
        return [self.serve.port]

    def warnings(self) -> Sequence[Finding]:
        return ()

    def basics(self) -> Server:
        return {
            "unit": self.host.recipe,
            "state": self.host.state,
            "log": self.host.path(self.serve.log),
            "other_logs": [],
            "host": "0.0.0.0",
            "port": self.serve.port,
            "model": "",
            "model_flags": [],
            "request": {},
            "expect": "",
            "alive": "",
            "dying": "",
            "start_seconds": self.serve.start_timeout,
        }

    def portable(self, path: PurePosixPath) -> str:
        """The path as a setting that also suits another user's home."""
        return str("~" / path.relative_to(self.host.home) if path.is_relative_to(self.host.home) else path)

    @staticmethod
    def number(written: str | None) -> float | str | None:
        if not (written and re.fullmatch(r"\d+(\.\d+)?", written)):
            return written
        return float(written) if "." in written else int(written)

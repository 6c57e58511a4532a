"""A command, with a check that says whether it is done."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gpubox.onhost.runtime import commands
from gpubox.remote.calls import Call, call
from gpubox.step import Context, Host, Job, Needs, Plan, Step

Script = str | Sequence[str]  # text for sh, or a program and its arguments


def argv_of(script: Script) -> list[str]:
    return ["sh", "-ec", script] if isinstance(script, str) else list(script)


def text_of(script: Script) -> str:
    return " ".join(script.split()) if isinstance(script, str) else shlex.join(script)


@dataclass
class Shell(Step[bool]):
    """Run a command unless its check succeeds."""

    name: str
    run: Script
    check: Script  # run as the SSH user, in every run and dry run, so it must change nothing
    root: bool = False
    needs: Needs = ()

    def __post_init__(self) -> None:
        if not (text_of(self.run) and text_of(self.check)):
            raise ValueError(f"the step {self.name} needs both a command to run and a check")

    def probe(self, host: Host) -> Call[bool]:
        return call(commands.succeeds, host.home, argv_of(self.check))

    def plan(self, facts: bool, context: Context) -> Plan:
        if facts:
            return Plan(f"passes: {text_of(self.check)}")
        job = Job(call(commands.run_script, context.host.home, argv_of(self.run)), root=self.root)
        return Plan(f"run: {text_of(self.run)}", job)

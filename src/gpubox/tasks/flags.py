"""The flags that every task takes, and spelling a command with them for the user to type next."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, replace

from gpubox.settings.secrets import redact_argument

# Of the settings, these tasks use only those that say which server is meant.
TASKS_WITHOUT_SETTINGS = "cancel disable enable keys logs stop".split()
WHICH_SERVER = r"(ssh|instance|recipe)[.=]"


@dataclass
class Flags:
    host: list[str] | None
    inventory: list[str] | None
    recipe: str
    model: str
    set: list[str] | None
    json: bool
    forks: str
    dry: bool  # Invoke's own --dry, which it accepts after any task

    def command(self, task: str, host: str) -> str:
        """Spell the command for this task on this host, or with no task the present command."""
        program = sys.argv[0] if sys.argv[0].startswith("./") else os.path.basename(sys.argv[0])
        if not task:
            return shlex.join([program, *map(redact_argument, sys.argv[1:])])
        flags = [("--host", host or "HOST"), *(("--inventory", path) for path in self.inventory or ())]
        flags += [("--recipe", self.recipe), ("--model", self.model)]
        used = [item for item in self.set or () if task not in TASKS_WITHOUT_SETTINGS or re.match(WHICH_SERVER, item)]
        flags += [("--set", redact_argument(item)) for item in used]
        return shlex.join([program, task, *(word for pair in flags if pair[1] for word in pair)])

    def provision(self, host: str, flags: list[str]) -> str:
        """Spell the command that provisions these settings, with these flags in place of any that they replace."""
        model = ["model.quant", "model.file", "model.size", "model.sha256"] if "--model" in flags else []
        replaced = [*model, *(flag.partition("=")[0] for flag in flags)]
        kept = [redact_argument(item) for item in self.set or () if item.partition("=")[0] not in replaced]
        start = replace(self, set=None, model="" if model else self.model).command("provision", host)
        return f"{start} {shlex.join([*flags, *(word for item in kept for word in ('--set', item))])}".strip()

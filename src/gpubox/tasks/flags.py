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
# With no inventory entry, these go by what is installed, which may not be the model that was asked for.
OPERATING_TASKS = "cancel disable enable keys prune restart rollback start status stop tune uninstall".split()
TASKS_THAT_ADD = "provision preflight fit".split()
# A fix that has one of these is a change to the command.
OTHER_COMMAND = r"\{inv\} provision|--(set|unset|model|force|reboot|skip-check|instance|add|yes|recipe)\b"
SETTING = r"(?<![\w./-])(?:serve|model|source|build|cuda|cutlass|driver|network|gateway|python|ssh)\.[a-z_]+"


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
    instance: str = ""
    unset: list[str] | None = None
    adds: bool = False  # --add: the command is for a further instance

    @property
    def is_model_id(self) -> bool:
        """Whether --model names a model as its clients do, and not by where it comes from."""
        return "/" not in self.model

    def spelled(self, task: str, host: str, instance: str = "") -> str:
        """Spell the command for this task on this host and instance, or with no task the present command."""
        program = sys.argv[0] if sys.argv[0].startswith("./") else os.path.basename(sys.argv[0])
        if not task:
            return shlex.join([program, *map(redact_argument, sys.argv[1:])])
        adds = self.adds and task in TASKS_THAT_ADD
        is_named_by_set = any(item.startswith("instance=") for item in self.set or ())
        flags = [("--host", host or "HOST"), *(("--inventory", path) for path in self.inventory or ())]
        if task != "keys":  # which are the whole box's
            flags += [("--instance", self.instance or ("" if adds or is_named_by_set else instance))]
        flags += [("--recipe", self.recipe), ("--model", self.model)]
        used = [item for item in self.set or () if task not in TASKS_WITHOUT_SETTINGS or re.match(WHICH_SERVER, item)]
        flags += [("--set", redact_argument(item)) for item in used]
        flags += [("--unset", key) for key in self.unset or () if task not in TASKS_WITHOUT_SETTINGS]
        words = [word for pair in flags if pair[1] for word in pair]
        return shlex.join([program, task, *words, *(["--add"] if adds else [])])

    def outlasts(self, fix: str, has_entry: bool) -> bool:
        """Whether this command stays as it is when the user follows the fix. With no entry, a setting is a flag."""
        if re.search(r"\b(try|run) again", fix):
            return True
        named = set(re.findall(SETTING, fix))
        typed = {item.partition("=")[0] for item in self.set or ()}
        is_typed = bool(named & typed) or bool(self.model and any(key.startswith("model.") for key in named))
        return not (re.search(OTHER_COMMAND, fix) or is_typed or (named and not has_entry))

    def provision(self, host: str, instance: str, flags: list[str]) -> str:
        """Spell the command that provisions these settings, with these flags in place of any that they replace."""
        model = ["model.quant", "model.file", "model.size", "model.sha256"] if "--model" in flags else []
        replaced = [*model, *(flag.partition("=")[0] for flag in flags)]
        kept = [redact_argument(item) for item in self.set or () if item.partition("=")[0] not in replaced]
        start = replace(self, set=None, model="" if model else self.model).spelled("provision", host, instance)
        return f"{start} {shlex.join([*flags, *(word for item in kept for word in ('--set', item))])}".strip()

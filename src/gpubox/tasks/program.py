"""Invoke's program, with this tool's exit codes."""

import difflib
import gc
import re
import sys

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.program import Program
from invoke.util import helpline

from gpubox import __version__, tasks
from gpubox.onhost.runtime.errors import INTERRUPTED, USAGE
from gpubox.tasks.chat import with_text_flag
from gpubox.tasks.command import REPEATABLE, quiet_when_closed

OPENING = """\
Turn a bare GPU machine into a working inference server:

  {binary} provision --host USER@ADDRESS
  {binary} provision --host USER@ADDRESS --model OWNER/NAME-GGUF:Q4_K_M
  {binary} chat --host USER@ADDRESS "Why is the sky blue?"

Usage: {binary} TASK --host HOST [--inventory FILE] [--set KEY=VALUE] [--json]
For a task's flags: {binary} TASK --help. Also: --version, --list, --print-completion-script SHELL
"""

SERVE = "to download a model and serve it: {binary} provision --host HOST --model OWNER/NAME-GGUF"
# What people type who come from other tools.
OTHER_NAMES = {
    "run": f"{SERVE}; to talk to it: {{binary}} chat --host HOST",
    **dict.fromkeys(["pull", "serve", "install", "deploy", "up"], f"{SERVE}, and --add to keep the others"),
    **dict.fromkeys(["list", "ls", "ps", "models", "show"], "to list a box's models: {binary} status --host HOST"),
    **dict.fromkeys(["rm", "remove", "delete"], "to remove a model: {binary} uninstall --host HOST --purge"),
    "help": "for the tasks: {binary} --help",
}


class Gpubox(Program):
    def print_help(self) -> None:
        print(OPENING.format(binary=self.binary))
        grouped = {name for names in tasks.GROUPS.values() for name in names}
        groups = {**tasks.GROUPS, "Develop": [name for name in self.collection.task_names if name not in grouped]}
        for title, names in groups.items():
            if names:
                print(f"{title}:")
                self.print_columns([(f"{name:9}", helpline(self.collection[name])) for name in names])

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
            self.require_values()
        except ParseError as error:
            raise Exit(f"error: {self.describe_error(error)}\nsee: {self.binary} [TASK] --help", USAGE) from None

    def require_values(self) -> None:
        """Refuse a repeatable flag that lacks its value, which Invoke would pass over."""
        for word, after in zip(self.argv, [*self.argv[1:], "--"], strict=True):
            is_repeatable = word.startswith("--") and word[2:].replace("-", "_") in REPEATABLE
            if is_repeatable and after.startswith("--") and not self.args.complete.value:
                raise ParseError(f"{word} needed value and was not given one")

    def describe_error(self, error: ParseError) -> str:
        from gpubox.settings.validation import nearest

        if not (unknown := re.fullmatch(r"No idea what '(.*)' is!", str(error))):
            return str(error)
        word = unknown[1]
        task = error.context
        if task and task.name:
            if word.startswith("-"):
                return f"{task.name} has no flag {word}; {nearest(word, task.flags)}"
            return f"{word} needs a flag before it, such as --host"
        if word.startswith("-"):
            return f"name a task before {word}"
        return f"there is no task {word}; {OTHER_NAMES.get(word, '').format(binary=self.binary) or self.guess(word)}"

    def guess(self, word: str) -> str:
        """Suggest the task that a mistyped word is nearest to. An everyday task wins over the others."""
        from gpubox.settings.validation import nearest

        in_order = [*(name for names in tasks.GROUPS.values() for name in names), *self.collection.task_names]
        is_everyday = difflib.get_close_matches(word, tasks.EVERYDAY, 1, 0.75)
        return nearest(word, is_everyday or dict.fromkeys(in_order))

    def execute(self) -> None:
        try:
            super().execute()
        except KeyboardInterrupt:
            raise Exit(code=INTERRUPTED) from None


def main(namespace: Collection = tasks.namespace, binary: str = "gpubox") -> None:
    sys.argv[0] = binary
    if sys.argv[1:2] == ["chat"]:
        sys.argv[2:] = with_text_flag(sys.argv[2:])
    if sys.argv[1:] and sys.argv[1] in namespace.tasks and "--list" not in sys.argv:
        # Invoke's parser deep-copies every task that it knows, which would be 4% of an unchanged run.
        namespace = Collection(*(namespace.tasks[word] for word in dict.fromkeys(sys.argv) if word in namespace.tasks))
    try:
        with quiet_when_closed():
            Gpubox(__version__, namespace, "gpubox", binary, binary_names=[binary]).run()
    finally:
        gc.freeze()  # or the interpreter spends 11% of an unchanged run collecting garbage on its way out

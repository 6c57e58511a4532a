"""Invoke's program, with this tool's exit codes."""

import gc
import re
import sys

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.program import Program
from invoke.util import helpline

from gpubox import __version__, tasks
from gpubox.onhost.runtime.errors import INTERRUPTED, USAGE
from gpubox.tasks.command import REPEATABLE, quiet_when_closed

OPENING = """\
Turn a bare GPU machine into a working inference server:

  {binary} provision --host USER@ADDRESS
  {binary} provision --host USER@ADDRESS --model OWNER/NAME-GGUF:Q4_K_M

Usage: {binary} TASK --host HOST [--inventory FILE] [--set KEY=VALUE] [--json]
For a task's flags: {binary} TASK --help. Also: --version, --list, --print-completion-script SHELL
"""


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
        return f"there is no task {word}; {nearest(word, self.collection.task_names)}"

    def execute(self) -> None:
        try:
            super().execute()
        except KeyboardInterrupt:
            raise Exit(code=INTERRUPTED) from None


def main(namespace: Collection = tasks.namespace, binary: str = "gpubox") -> None:
    gc.set_threshold(100_000)  # a command is short, and most of its objects last to its end
    sys.argv[0] = binary
    if sys.argv[1:] and sys.argv[1] in namespace.tasks and "--list" not in sys.argv:
        # Invoke's parser deep-copies every task that it knows, which would be 4% of an unchanged run.
        namespace = Collection(*(namespace.tasks[word] for word in dict.fromkeys(sys.argv) if word in namespace.tasks))
    try:
        with quiet_when_closed():
            Gpubox(__version__, namespace, "gpubox", binary, binary_names=[binary]).run()
    finally:
        gc.freeze()  # or the interpreter spends 11% of an unchanged run collecting garbage on its way out

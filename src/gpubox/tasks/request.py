"""One invocation of a task: reading its flags, working on its hosts, and reporting its end."""

import contextlib
import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from gpubox.onhost.runtime.errors import INTERRUPTED, USAGE, Failure
from gpubox.recipe import Recipe
from gpubox.registry import DEFAULT, MODEL_FLAG_RECIPE, RECIPES
from gpubox.report import results
from gpubox.report.console import Console, ask_user
from gpubox.report.events import Note, Output, Result, Stopped
from gpubox.runner import boxes
from gpubox.settings import inventory_files
from gpubox.settings.inventory import Entry, Inventory
from gpubox.settings.layers import merge, parse_overrides
from gpubox.settings.model_flag import parse_model
from gpubox.settings.save import Saver
from gpubox.settings.secrets import Secrets
from gpubox.tasks.command import split
from gpubox.tasks.flags import Flags

if TYPE_CHECKING:
    from gpubox.runner.fleet import Fleet, Work


def number(flag: str, written: str, default: int, most: int = 10**9 - 1) -> int:
    if written and not re.fullmatch(r"[1-9][0-9]{0,8}", written):
        raise Failure(f"--{flag} takes a whole number from 1 up, not {written!r}", code=USAGE)
    if int(written or 0) > most:
        raise Failure(f"--{flag} takes at most {most}", code=USAGE)
    return int(written or default)


class Request(Flags):
    def serve(self, task: Callable[[], None]) -> int:
        """Run the task, and return the exit code."""
        self.results: list[Result] = []
        self.document: dict[str, Any] | None = None  # for a task whose JSON is not about a list of hosts
        self.fleet: Fleet | None = None
        self.code = 0
        failure = None
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        self.console = Console(sys.stderr if self.json else sys.stdout, str, self.command)
        try:
            self.secrets = Secrets()
            self.console.redact = self.secrets.redact
            task()
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            self.console.drop_bars("")
            print(file=sys.stderr)  # past the terminal's ^C
            failure = Failure(
                "interrupted",
                f"the host's jobs are still running; to attach to them:\n{self.command('', '')}",
                code=INTERRUPTED,
            )
            for result in self.results:
                if not (result.code or result.seconds):  # it has not ended
                    result.code = INTERRUPTED
        except Exception as error:
            from gpubox.diagnosis.reading import Reader

            failure = Reader().explain(Failure.of(error))
        if failure:
            self.console.show("", Stopped(failure))
        if self.json:
            document = results.document(self.results) if self.document is None else self.document
            document |= {"error": failure.as_json()} if failure else {}
            print(json.dumps(self.for_output(document), indent=2, ensure_ascii=False))
        return failure.code if failure else self.code or results.exit_code(self.results)

    def for_output(self, value: Any, host: str = "") -> Any:
        """Return the JSON document with its commands spelt out and its secrets redacted."""
        if isinstance(value, dict):
            return {key: self.for_output(item, value.get("host", host)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.for_output(item, host) for item in value]
        return self.console.redact(self.console.spell(value, host)) if isinstance(value, str) else value

    def recipes(self) -> list[type[Recipe]]:
        """Return the recipe that the command line names, or else all."""
        return [type(self.entry().settings)] if self.recipe or self.model else list(RECIPES.working().values())

    def read_inventory(self, may_create: bool = False) -> Inventory[Recipe]:
        """Read the inventory files. With `may_create`, the last need not exist yet."""
        paths = inventory_files.chosen(self.inventory or (), must_exist=not may_create)
        new = {path: "" for path in paths[-1:] if may_create and not path.exists()}
        return Inventory(paths, RECIPES.find, DEFAULT, new)

    @contextlib.contextmanager
    def saving(self, entries: list[Entry[Recipe]], save: bool) -> Iterator[Saver[Recipe] | None]:
        """Refuse at once what --save could not write. However the block ends, save what the hosts run by then."""
        if not save:
            yield None
            return
        read_inventory = functools.partial(self.read_inventory, may_create=True)
        saver = Saver(read_inventory, split(self.host), self.secrets, with_recipe=bool(self.recipe))
        saver.require_savable(entries)
        try:
            yield saver
        finally:
            saver.save(lambda text: self.console.show("", Output(text)))

    def entries(self, needs_host: bool = True, may_create: bool = False) -> list[Entry[Recipe]]:
        inventory = self.read_inventory(may_create)
        names = inventory.select(self.host or ())
        if needs_host and not names:
            known = ", ".join([*inventory.hosts, *inventory.members][:20])
            raise Failure("say which host, with --host", f"{inventory.where} has: {known}" if known else "", code=USAGE)
        entries = [self.entry_of(inventory, name) for name in names or [""]]
        for entry, warning in list(boxes.duplicates(entries, inventory.others(names) if names else ())):
            entry.warnings.append(warning)
        for entry in entries:
            self.secrets.learn(entry.given)
            for warning in entry.warnings:
                self.console.show(entry.name, Note(warning, "warning"))
        return entries

    def every_entry(self) -> list[Entry[Recipe]]:
        """Return all the inventory's entries as they are written, and those that the command line describes."""
        inventory = self.read_inventory()
        if not (inventory.files or self.host):
            raise Failure("there is no inventory here to say what is needed", "name it with --inventory", code=USAGE)
        described = self.entries(needs_host=False) if self.host or self.set or self.model or self.recipe else []
        return [*(inventory.entry(name, "", {}) for name in inventory.names or [""]), *described]

    def entry_of(self, inventory: Inventory[Recipe], name: str) -> Entry[Recipe]:
        overrides = parse_overrides(self.set or ())
        if not self.model:
            return inventory.entry(name, self.recipe, overrides)
        recipe = inventory.implied(name, self.recipe or str(overrides.get("recipe", "")), MODEL_FLAG_RECIPE, "--model")
        return inventory.entry(name, recipe, merge({"recipe": recipe, **parse_model(self.model)}, overrides))

    def entry(self) -> Entry[Recipe]:
        first, *more = self.entries(needs_host=False)
        if more:
            raise Failure("this task takes one host", code=USAGE)
        return first

    def on_hosts(
        self, work: "Work", entries: list[Entry[Recipe]] | None = None, batch: str = "", table: bool = True
    ) -> None:
        forks = number("forks", self.forks, 10)
        size = number("batch", batch, 0)
        from gpubox.runner.fleet import Fleet

        self.fleet = Fleet(entries or self.entries(), self.secrets, self.console)
        self.results = self.fleet.results
        self.fleet.run(work, forks, size)
        self.console.drop_bars("")
        if table and len(self.results) > 1:
            self.console.table([[""] * 4, *results.table(self.results)])

    def confirm(self, question: str) -> bool:
        def read(question: str) -> str:
            print(question, end="", file=sys.stderr, flush=True)
            return input()

        answer = self.fleet.prompt(question, read) if self.fleet else ask_user(question, read)
        return (answer or "").strip().lower() in ("y", "yes")

    def changing(self) -> "Request":
        """Refuse --dry, for a task that has no dry run."""
        if self.dry:
            raise Failure("this task has no dry run", code=USAGE)
        return self

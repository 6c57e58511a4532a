"""One invocation of a task: reading its flags, working on its hosts, and reporting its end."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gpubox.onhost.runtime.errors import INTERRUPTED, USAGE, Failure
from gpubox.operations import by_inventory, readings
from gpubox.operations.scope import Scope
from gpubox.operations.selection import Selection
from gpubox.recipe import Recipe
from gpubox.registry import DEFAULT, RECIPES
from gpubox.remote import ssh_config
from gpubox.report import results
from gpubox.report.console import Console, ask_user
from gpubox.report.events import Note, Output, Result, Stopped
from gpubox.runner import boxes
from gpubox.settings import inventory_files
from gpubox.settings.common import INSTANCE
from gpubox.settings.inventory import Entry, Inventory
from gpubox.settings.layers import only, parse_overrides
from gpubox.settings.model_flag import parse_model
from gpubox.settings.save import Saver
from gpubox.settings.secrets import Secrets
from gpubox.settings.validation import expanded
from gpubox.tasks.command import split
from gpubox.tasks.flags import OPERATING_TASKS, Flags

if TYPE_CHECKING:
    from gpubox.remote.session import Session
    from gpubox.runner.fleet import Fleet, Work
    from gpubox.runner.target import Target
    from gpubox.runner.via import Via

HOST_VARIABLE = "GPUBOX_HOST"
TAKEN_AS_GGUF = "this task asks no hub, so it takes the model for GGUF. For safetensors, add --recipe vllm"


def number(flag: str, written: str, default: int, most: int = 10**9 - 1) -> int:
    written = expanded(written) if flag.endswith("tokens") else written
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
        self.unlisted: set[str] = set()  # the hosts that the inventory does not name
        self.may_start_jobs = False
        self.via: Via | None = None  # by which the hub is asked for a model's format
        self.asks_hub = False  # for that, although the task connects to no host
        self.code = 0
        failure = None
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        self.console = Console(sys.stderr if self.json else sys.stdout, str, self)
        try:
            self.secrets = Secrets()
            self.console.redact = self.secrets.redact
            task()
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            self.console.drop_bars("")
            print(file=sys.stderr)  # past the terminal's ^C
            to_go_on = f"the host's jobs are still running; to attach to them:\n{self.command('', '')}"
            failure = Failure("interrupted", to_go_on if self.may_start_jobs else "", code=INTERRUPTED)
            for result in self.results:
                if not (result.code or result.seconds):  # it has not ended
                    result.code = INTERRUPTED
        except Exception as error:
            from gpubox.diagnosis.reading import Reader

            failure = Reader().explain(Failure.of(error))
        if failure and (failure.code != INTERRUPTED or failure.fix):  # a plain Ctrl-C needs no message
            self.console.show("", Stopped(failure))
        if self.json:
            document = results.document(self.results) if self.document is None else self.document
            document |= {"error": failure.as_json()} if failure else {}
            print(json.dumps(self.for_output(document), indent=2, ensure_ascii=False))
        return failure.code if failure else self.code or results.exit_code(self.results)

    def for_output(self, value: Any, host: str = "") -> Any:
        """Return the JSON document with its commands spelt out and its secrets redacted."""
        if isinstance(value, dict):
            if "ok" in value:  # a host's result
                host = Result(value["host"], instance=value.get("instance", "")).label
            return {key: self.for_output(item, host) for key, item in value.items()}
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
        if self.unset and not all(entry.is_provisional for entry in entries):
            raise Failure("--save does not remove a setting", "take it out of the inventory yourself", code=USAGE)
        read_inventory = functools.partial(self.read_inventory, may_create=True)
        saver = Saver(read_inventory, self.hosts, self.secrets, with_recipe=bool(self.recipe))
        saver.require_savable(entries)
        try:
            yield saver
        finally:
            saver.save(lambda text: self.console.show("", Output(text)))

    def selection(self, scope: Scope, may_create: bool = False) -> Selection:
        if self.adds and not self.model:
            raise Failure("--add goes with --model", code=USAGE)
        if self.instance and not re.fullmatch(INSTANCE, self.instance):
            fix = "a name has lower-case letters, digits and hyphens. `status` shows it beside the model's id"
            raise Failure(f"--instance: {self.instance!r} is no instance's name", fix, code=USAGE)
        is_id = scope is Scope.ONE_THAT_CHATS and self.is_model_id
        return Selection(
            inventory=self.read_inventory(may_create),
            scope=scope,
            recipe=self.recipe,
            model=parse_model(self.model) if self.model and not is_id else {},
            model_id=self.model if is_id else "",
            overrides=parse_overrides(self.set or ()),
            unset=split(self.unset),
            instance=self.instance,
            add=self.adds,
        )

    @property
    def hosts(self) -> list[str]:
        return split(self.host or [os.environ.get(HOST_VARIABLE, "")])

    def entries(
        self, scope: Scope, check: by_inventory.Check = lambda entry: None, may_create: bool = False
    ) -> list[Entry[Recipe]]:
        """Return an entry for each host. That of a host which the inventory lacks is settled once it is connected."""
        selection = self.selection(scope, may_create)
        inventory = selection.inventory
        names = inventory.select(self.hosts)
        if not names and scope is not Scope.OFFLINE:
            known = ", ".join([*inventory.hosts, *inventory.members][:20])
            message = f"say which host, with --host or {HOST_VARIABLE}"
            raise Failure(message, f"{inventory.where} has: {known}" if known else "", code=USAGE)
        entries = [entry for name in names or [""] for entry in self.first_reading(selection, name, check).entries]
        settled = [entry for entry in entries if not entry.is_provisional]
        others = inventory.others([entry.name for entry in settled]) if names and settled else ()
        for entry, warning in list(boxes.duplicates(settled, others)):
            entry.warnings.append(warning)
        for entry in entries:
            self.take(entry)
        if scope is not Scope.OFFLINE:
            ssh_config.resolve_ahead(entries[0].settings.ssh)  # while Fabric is imported
        self.may_start_jobs = scope in (Scope.ONE_OR_NEW, Scope.ONE)
        self.unlisted = {entry.name for entry in entries if entry.is_provisional}
        self.resolve = functools.partial(self.resolved, selection, check)
        return entries

    def first_reading(self, selection: Selection, name: str, check: by_inventory.Check) -> readings.Reading:
        """Return how to take the command line until the host is connected, or for good if it will not be."""
        found = readings.of_host(selection, name, check)
        usable = readings.with_entries(found)
        if len(found) == 1 or selection.scope is not Scope.OFFLINE:
            return usable
        as_gguf, as_safetensors = found
        if not self.asks_hub:
            if as_gguf.failure:
                as_gguf.failure.fix = TAKEN_AS_GGUF
            as_gguf.checked().entries[0].warnings.append(TAKEN_AS_GGUF)
            return as_gguf
        from gpubox.operations.model_format import is_safetensors_at_hub

        is_safetensors = is_safetensors_at_hub(usable, self.secrets, functools.partial(self.console.show, ""))
        return (as_safetensors if is_safetensors else as_gguf).checked()

    def final_reading(
        self, selection: Selection, name: str, check: by_inventory.Check, session: "Session"
    ) -> readings.Reading:
        from gpubox.operations.model_format import is_safetensors_for_host
        from gpubox.runner.via import DIRECT

        found = readings.of_host(selection, name, check)
        if len(found) == 1:
            return found[0]
        as_gguf, as_safetensors = found
        is_safetensors = is_safetensors_for_host(readings.with_entries(found), session, self.via or DIRECT)
        return (as_safetensors if is_safetensors else as_gguf).checked()

    def take(self, entry: Entry[Recipe]) -> None:
        self.secrets.learn(entry.given)
        for warning in entry.warnings:
            self.console.show(entry.name, Note(warning, "warning"))

    def resolved(
        self, selection: Selection, check: by_inventory.Check, entry: Entry[Recipe], session: "Session"
    ) -> list[tuple[Entry[Recipe], bool]]:
        selection, *other_readings = selection.readings()
        if other_readings:
            reading = self.final_reading(selection, entry.name, check, session)
            selection = reading.selection
            entry = reading.entries[0]
        if not entry.is_provisional or selection.scope is Scope.ANY:
            return [(entry, False)]
        from gpubox.operations import by_host

        found = by_host.servers(selection, entry.name, session)
        for each, _ in found:
            check(each)
            self.take(each)
        return found

    def servers_beside(self, target: "Target") -> list[Entry[Recipe]]:
        from gpubox.operations import by_host

        inventory = self.read_inventory(may_create=True)
        ssh = only(parse_overrides(self.set or ()), ["ssh"])
        everything = Selection(
            inventory, Scope.ALL, recipe="", model={}, overrides=ssh, unset=[], instance="", add=False
        )
        entries = [entry for entry, _ in by_host.servers(everything, target.entry.name, target.session)]
        return [entry for entry in entries if entry.settings.instance_name != target.host.instance]

    def command(self, task: str, host: str) -> str:
        result = self.result_of(host)
        goes_by_host = task in OPERATING_TASKS and result.host in self.unlisted
        flags = dataclasses.replace(self, model="") if goes_by_host or self.is_model_id else self
        return flags.spelled(task, result.host, result.instance)

    def can_repeat(self, fix: str, host: str) -> bool:
        return self.outlasts(fix, has_entry=self.result_of(host).host not in self.unlisted)

    def result_of(self, label: str) -> Result:
        return next((result for result in self.results if result.label == label), Result(label))

    def every_entry(self) -> list[Entry[Recipe]]:
        """Return all the inventory's entries as they are written, and those that the command line describes."""
        inventory = self.read_inventory()
        if not (inventory.files or self.host):
            raise Failure("there is no inventory here to say what is needed", "name it with --inventory", code=USAGE)
        described = self.entries(Scope.OFFLINE) if self.host or self.set or self.model or self.recipe else []
        return [*(inventory.entry(name, "", {}) for name in inventory.names or [""]), *described]

    def entry(self, scope: Scope = Scope.OFFLINE) -> Entry[Recipe]:
        """Return the entry of a task that takes one host."""
        first, *more = self.entries(scope)
        if more:
            raise Failure("this task takes one host", code=USAGE)
        return first

    def on_hosts(
        self,
        work: "Work",
        which: Scope | list[Entry[Recipe]],
        batch: str = "",
        table: bool = True,
        afterwards: "Callable[[Sequence[Target]], object] | None" = None,
    ) -> None:
        forks = number("forks", self.forks, 10)
        size = number("batch", batch, 0)
        entries = self.entries(which) if isinstance(which, Scope) else which
        from gpubox.runner.fleet import Fleet

        self.fleet = Fleet(entries, self.resolve, self.secrets, self.console)
        self.fleet.afterwards = afterwards or self.fleet.afterwards
        self.results = self.fleet.results

        def with_others(target: "Target") -> object:
            target.other_servers = functools.partial(self.servers_beside, target)
            return work(target)

        self.fleet.run(with_others, forks, size)
        self.console.drop_bars("")
        if table and len(self.results) > 1:
            self.console.table([[""] * 4, *results.table(self.results)])

    def read_line(self, prompt: str) -> str | None:
        """Return what the user types, or None if there is no terminal or its input has ended."""

        def read(prompt: str) -> str:
            print(prompt, end="", file=sys.stderr, flush=True)
            return input()

        return self.fleet.prompt(prompt, read) if self.fleet else ask_user(prompt, read)

    def confirm(self, question: str) -> bool:
        return (self.read_line(question) or "").strip().lower() in ("y", "yes")

    def changing(self) -> "Request":
        """Refuse --dry, for a task that has no dry run."""
        if self.dry:
            raise Failure("this task has no dry run", code=USAGE)
        return self

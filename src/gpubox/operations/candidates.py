"""The settings that `tune` may try on a host, each with the unit that starts it."""

import contextlib
import itertools
import shlex
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from gpubox.engine.sizing import Fit
from gpubox.engine.tuning import Knob, Option, Workload, with_option
from gpubox.onhost.measure.tune import Candidate
from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.onhost.server.records import Release
from gpubox.onhost.system import machine
from gpubox.recipe import Recipe
from gpubox.remote.calls import call
from gpubox.report.events import Note
from gpubox.runner import fitting
from gpubox.runner.assemble import service_of, steps_of
from gpubox.runner.target import Target
from gpubox.settings.common import Invalid
from gpubox.settings.inventory import Entry
from gpubox.settings.layers import merge
from gpubox.step import paths_of

Changes = dict[str, Any]  # of `serve`


def with_changes(entry: Entry[Recipe], changes: Changes) -> Entry[Recipe]:
    """Return the entry as if the command line had set these too."""
    layer = {"serve": changes} if changes else {}
    settings = msgspec.convert(merge(msgspec.to_builtins(entry.settings), layer), type(entry.settings))
    return replace(entry, settings=settings, given=merge(entry.given, layer), overrides=merge(entry.overrides, layer))


def label_of(changes: Changes) -> str:
    words = (shlex.join(value) if key == "extra_args" else f"{key}={value}" for key, value in changes.items())
    return " ".join(words) or "the present settings"


def memory_limit(target: Target) -> Fit | None:
    """Return what limits the candidates, or None if nothing can be ruled out. What runs now always fits."""
    engine = target.service.engine
    if not (engine.sizing and (room := fitting.free_memory(target))):
        return None
    try:
        fit = fitting.fit_of(engine, fitting.model_info_on(target, at_hub=False), room)
    except Failure as failure:
        if failure.code != FAILED:
            raise
        return None
    fit.room = max(fit.room, fit.need.total)
    if not fit.serve["max_context"]:  # the engine takes what fits, and that must not shrink
        fit.serve = {**fit.serve, "max_context": fit.max_context(fit.selected)}
    return None if fit.sizing.uncertainty(fit.serve) else fit


class Candidates:
    def __init__(self, target: Target, clients: int, lossy: bool) -> None:
        self.target = target
        engine = target.service.engine
        self.serve = msgspec.structs.asdict(engine.serve)
        self.limit = memory_limit(target)
        serve = {**self.serve, "devices": target.installed_serve.get("devices", [])}
        cores = target.session.ask(call(machine.cores))
        self.tuning = engine.tuning(Workload(serve, clients, lossy, cores))
        if self.tuning.hint and not lossy:
            target.emit(Note(f"--lossy would also try {self.tuning.hint}"))
        alone = [self.changes([option]) for knob in self.tuning.knobs for option in knob.options]
        too_large = [label_of(changes) for changes in alone if not self.fits(changes)]
        if too_large:
            target.emit(Note("these would not fit, and are left out:", lines=too_large))
        self.options = [self.options_of(knob) for knob in self.tuning.knobs]

    def options_of(self, knob: Knob) -> list[Option]:
        """Return the options to try. The first is empty, and leaves the knob as it is."""
        allowed = [option for option in knob.options if self.allows(self.changes([option]))]
        return [{}, *allowed[: knob.tries]]

    def changes(self, options: Sequence[Option]) -> Changes:
        """Return the settings that the options change. One that an option names counts even if it stays the same."""
        serve = self.serve
        for option in options:
            serve = with_option(serve, option)
        named = {key for option in options for key in option}
        return {key: value for key, value in serve.items() if value != self.serve[key] or key in named}

    def fits(self, changes: Changes) -> bool:
        return not self.limit or self.limit.fits(self.limit.selected, **changes)

    def allows(self, changes: Changes) -> bool:
        with contextlib.suppress(Invalid, msgspec.ValidationError):
            with_changes(self.target.entry, changes)
            return self.fits(changes)
        return False

    def release(self, changes: Changes) -> Release:
        """Return the running release with other flags.

        It listens on loopback, so that no client meets it or skews it.
        """
        target = self.target
        running = target.service_facts["release"]
        assert running
        entry = with_changes(target.entry, {**target.kept, **changes, "host": "127.0.0.1"})
        service = service_of(steps_of(entry, target.host))
        target.suit(service)
        builder = service.builder_for(target.facts[service.name])
        paths = paths_of(target.plans)
        return {
            **running,
            "unit": builder.unit(paths, running["id"]),
            "endpoint": builder.launch(paths, running["id"])["endpoint"],
            "listen": builder.listen,
            "promises": service.engine.promises(),
        }

    def all(self) -> list[Candidate]:
        """Return every allowed combination of options, the present settings first."""
        found: list[Candidate] = []
        for choice in itertools.product(*(range(len(options)) for options in self.options)):
            changes = self.changes([options[index] for options, index in zip(self.options, choice, strict=True)])
            if self.allows(changes):
                release = self.release(changes)
                found.append({"label": label_of(changes), "choice": list(choice), "serve": changes, "release": release})
        return found

"""Suiting a server to its cards, and checking its model and memory. These wait until cards and model can be seen."""

import shlex
from collections.abc import Collection, Iterator

from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine.engine import Engine
from gpubox.engine.installed import is_hand_written
from gpubox.engine.sizing import Fit, Serving
from gpubox.onhost.artifacts.model_info import ModelInfo
from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.runner import fitting, making_room
from gpubox.runner.fitting import FreeMemory
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, Via
from gpubox.step import paths_of
from gpubox.steps.gguf import HubGguf
from gpubox.steps.named_model import OwnModel, RepoModel

NAME = "gpu-memory"


class MemoryCheck:
    def __init__(self, target: Target, chosen: Collection[str], via: Via = DIRECT) -> None:
        self.target = target
        self.via = via
        self.driver = fitting.driver_of(target.steps)
        self.is_due = bool(self.engine.sizing) and target.service.name in chosen
        # Where the header has been looked for. One that was out of reach at the hub is read once it is on the host.
        self.tried = {"hub"} if via.is_offline else set()

    @property
    def engine(self) -> Engine:
        return self.target.service.engine

    def findings(self) -> list[Finding]:
        """Make the check if it is due and can be made now. No finding is returned twice."""
        target = self.target
        if not (self.is_due and self.driver):
            return []
        if target.plans[target.service.name].identity and not target.has_unset_choice:  # it goes on as it runs
            return []
        model = fitting.model_of(self.engine)
        room = fitting.free_memory(target)
        at_hub = bool(target.plans[model.name].job)
        place = "hub" if at_hub else "host"
        earlier_findings = [*target.plans[self.driver.name].findings, *target.plans[model.name].findings]
        will_stop = any(finding.fatal for finding in earlier_findings)
        if not room or model.missing_setting or place in self.tried or will_stop:
            return []
        self.tried.add(place)
        try:
            info = fitting.model_info_on(target, at_hub, self.via)
            fit = fitting.fit_of(self.engine, info, room)
        except Failure as failure:
            if failure.code != FAILED:
                raise
            return [warning(NAME, f"whether the model fits is unknown: {failure.message}", "the run goes on")]
        self.is_due = False
        return [*self.engine.check_model(info["traits"]), *self.of_memory(info, fit, room)]

    def of_memory(self, info: ModelInfo, fit: Fit, room: FreeMemory) -> list[Finding]:
        served = self.served(room)
        if not (served and self.may_keep(fit, served)):
            fit = self.choose(info, room)
        if served and needs_no_more(fit, served) and not self.may_grow(served):
            return []
        return list(self.verdict(fit, room))

    def verdict(self, fit: Fit, room: FreeMemory) -> Iterator[Finding]:
        uncertainty = fit.sizing.uncertainty(fit.serve)
        need = fit.need
        free = fit.room_for(fit.serve)
        parts = f"weights {need.weights}, cache {need.cache}, overhead {need.overhead}"
        message = f"{fit.selected['name']} needs {need.total} MiB ({parts}), and there are {free} {room.place}"
        message += f"; that is an estimate, since {uncertainty}" if uncertainty else ""
        if need.total > free:
            own_ways = remedies(fit, fitting.model_of(self.engine))
            others_ways = making_room.ways(self.target, room.devices, need.total - free)
            yield Finding(NAME, message, "\n".join([*others_ways, own_ways]), fatal=not uncertainty)
        elif uncertainty:
            yield warning(NAME, message, "the run goes on")

    def may_keep(self, fit: Fit, served: Serving) -> bool:
        """Whether the values that were chosen before still hold. Those of a hand-built server are its owner's."""
        target = self.target
        if is_hand_written(target.service_facts):
            return True
        is_enough = fit.fits(fit.selected) or needs_no_more(fit, served)
        return bool(target.kept) and not target.has_unset_choice and is_enough

    def may_grow(self, served: Serving) -> bool:
        """Whether a hand-built server may take more memory under gpubox, with the same settings."""
        facts = self.target.service_facts
        if not is_hand_written(facts):
            return False
        return bool(self.engine.takeover(facts["launch"]["command"], dict(served)).differences)

    def choose(self, info: ModelInfo, room: FreeMemory) -> Fit:
        """Choose afresh the settings that the user has left to gpubox."""
        self.target.size({})
        least = fitting.fit_of(self.engine, info, room)
        self.target.size({**least.serve, **least.sizing.chosen(least, least.selected)})
        return fitting.fit_of(self.engine, info, room)

    def served(self, room: FreeMemory) -> Serving | None:
        """Return the settings with which this very model has served on these cards, if it has."""
        target = self.target
        facts = target.service_facts
        wanted = self.engine.command(paths_of(target.plans)).argv
        is_same = self.engine.models_in(facts["launch"]["command"]) == self.engine.models_in(wanted)
        if not (is_same and (facts["process"] or facts["release"])):
            return None
        serve = target.installed_serve
        return serve if serve.get("devices", room.devices) == room.devices else None


def needs_no_more(fit: Fit, served: Serving) -> bool:
    """Whether the settings take no more memory than those that have served."""
    earlier = fit.sizing.need(fit.selected, {**fit.serve, **served})
    return fit.need.total <= earlier.total


def remedies(fit: Fit, model: RepoModel | OwnModel) -> str:
    selected = fit.selected
    ways = []
    if isinstance(model, HubGguf) and (quant := fit.largest_quant()):
        ways.append(model.flags_for(quant))
    if context := fit.max_context(selected):
        ways.append(["--set", f"serve.max_context={context}"])
    ways += [["--set", f"serve.{setting}={value}"] for setting, value in fit.ways_to_fit(selected).items()]
    if not ways and isinstance(model, HubGguf) and fit.quants():
        smallest = fit.quants()[0]
        if context := fit.max_context(smallest):
            ways.append([*model.flags_for(smallest), "--set", f"serve.max_context={context}"])
    if not ways:
        return "free the cards, or choose a smaller quant or model; for the figures: {inv} fit"
    return f"it would fit with {', or '.join(map(shlex.join, ways))}; for the figures: {{inv}} fit"

"""Preflight's gpu-memory check of a GGUF model, made as soon as the cards can be seen and the header read."""

import shlex
from collections.abc import Collection, Iterator

from gpubox.diagnosis.checks import Finding, warning
from gpubox.engine.sizing import Fit, Serving
from gpubox.onhost.runtime.errors import FAILED, Failure
from gpubox.runner import fitting
from gpubox.runner.fitting import Room
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, Via
from gpubox.step import paths_of
from gpubox.steps.gguf import HubGguf, OwnGguf

NAME = "gpu-memory"


class MemoryCheck:
    def __init__(self, target: Target, chosen: Collection[str], skipped: Collection[str], via: Via = DIRECT) -> None:
        self.target = target
        self.engine = target.service.engine
        self.via = via
        self.driver = fitting.driver_of(target.steps)
        self.is_due = bool(self.engine.sizing) and target.service.name in chosen and NAME not in skipped
        # Whether at the hub. A header that was out of reach is read once it is here.
        self.tried: set[bool] = {True} if via.is_offline else set()

    def findings(self) -> list[Finding]:
        """Nothing is said twice."""
        target = self.target
        if not (self.is_due and self.driver) or target.plans[target.service.name].identity:
            return []
        model = fitting.gguf_of(self.engine)
        room = fitting.room_on(target)
        at_hub = bool(target.plans[model.name].job)
        troubles = [*target.plans[self.driver.name].findings, *target.plans[model.name].findings]
        if not room or model.missing_setting or at_hub in self.tried or any(finding.fatal for finding in troubles):
            return []
        self.tried.add(at_hub)
        try:
            fit = fitting.fit_of(self.engine, fitting.model_info_on(target, at_hub, self.via), room)
        except Failure as failure:
            if failure.code != FAILED:
                raise
            return [warning(NAME, f"whether the model fits is unknown: {failure.message}", "the run goes on")]
        self.is_due = False
        return list(verdict(fit, room, model, self.served()))

    def served(self) -> Serving | None:
        """The settings with which this very model has served here, if it has."""
        target = self.target
        facts = target.service_facts
        wanted = self.engine.command(paths_of(target.plans)).argv
        is_same = self.engine.models_in(facts["launch"]["command"]) == self.engine.models_in(wanted)
        return fitting.installed_serve(target) if is_same and (facts["process"] or facts["release"]) else None


def verdict(fit: Fit, room: Room, model: HubGguf | OwnGguf, served: Serving | None) -> Iterator[Finding]:
    quant = fit.sizing.info["selected"]
    doubt = fit.sizing.uncertainty(fit.serve)
    need = fit.sizing.need(quant, fit.serve)
    earlier = {**fit.serve, **(served or {})}
    if served and earlier["devices"] == room.devices and need.total <= fit.sizing.need(quant, earlier).total:
        return
    parts = f"weights {need.weights}, cache {need.cache}, overhead {need.overhead}"
    message = f"{quant['name']} needs {need.total} MiB ({parts}), and there are {room.free} {room.place}"
    message += f"; that is an estimate, since {doubt}" if doubt else ""
    if not fit.fits(quant):
        yield Finding(NAME, message, remedies(fit, model), fatal=not doubt)
    elif doubt:
        yield warning(NAME, message, "the run goes on")


def remedies(fit: Fit, model: HubGguf | OwnGguf) -> str:
    def shorter(context: int) -> list[str]:
        return ["--set", f"serve.max_context={context}"]

    read = fit.sizing.info["selected"]
    smallest = fit.quants()[:1]
    ways = [shorter(context)] if (context := fit.max_context(read)) else []
    ways += [["--set", f"serve.{setting}={value}"] for setting, value in fit.economies(read).items()]
    if isinstance(model, HubGguf):
        if quant := fit.largest_quant():
            ways.insert(0, model.flags_for(quant))
        elif not ways:
            ways = [model.flags_for(each) + shorter(most) for each in smallest if (most := fit.max_context(each))]
    if not ways:
        return "free the cards, or choose a smaller quant or model; for the figures: {inv} fit"
    return f"it would fit with {', or '.join(map(shlex.join, ways))}; for the figures: {{inv}} fit"

"""Bringing together a model's header, an engine's arithmetic and a host's cards."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from gpubox.engine.engine import Engine
from gpubox.engine.installed import installed_settings
from gpubox.engine.sizing import Fit, usable
from gpubox.onhost.artifacts import model_info
from gpubox.onhost.artifacts.model_info import ModelInfo
from gpubox.onhost.net import web
from gpubox.onhost.runtime import files
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.system import gpus
from gpubox.remote.calls import call
from gpubox.report.events import Emit, Progressed
from gpubox.runner.plan import Steps
from gpubox.runner.target import Target
from gpubox.step import Host, paths_of
from gpubox.steps.drivers import NvidiaDriver
from gpubox.steps.gguf import HubGguf, OwnGguf


@dataclass(frozen=True)
class Room:
    devices: list[int]
    free: int  # MiB
    place: str  # as "on 2 x Tesla V100"


def gguf_of(engine: Engine) -> HubGguf | OwnGguf:
    if not (engine.sizing and isinstance(engine.serves, HubGguf | OwnGguf)):
        message = f"fit is for GGUF models, and the recipe {engine.host.recipe} does not size one"
        raise Failure(message, "add --model OWNER/NAME-GGUF", code=USAGE)
    return engine.serves


def driver_of(steps: Steps) -> NvidiaDriver | None:
    return next((step for step in steps if isinstance(step, NvidiaDriver)), None)


def room_on(target: Target) -> Room | None:
    """What is free, and what the server that is to be replaced would free. None while the cards cannot be seen."""
    if not (driver := driver_of(target.steps)):
        return Room([], target.machine["memory"] >> 20, "in RAM")
    facts: gpus.NvidiaFacts = target.facts[driver.name]
    devices = driver.cards.chosen(facts["gpus"])
    cards = [gpu for gpu in facts["gpus"] if gpu["index"] in devices and gpu["memory"]]
    if not cards or len(cards) < len(devices):
        return None
    had = installed_serve(target).get("devices", devices)
    ours = facts["held"] * len(set(had) & set(devices)) // max(1, len(had))
    taken = max(0, sum(gpu["used"] for gpu in cards) - ours)
    free = max(0, sum(usable(gpu["memory"]) for gpu in cards) - taken)
    others = f", beside {', '.join(facts['others'])}" if facts["others"] else ""
    return Room(devices, free, f"on {len(cards)} x {cards[0]['name']}{others}")


def installed_serve(target: Target) -> dict[str, Any]:
    return dict(installed_settings(target.service.engine, target.service_facts).get("serve", {}))


def survey_from_here(model: HubGguf, host: Host, emit: Emit) -> ModelInfo:
    from gpubox.delivery.cache import (
        Reporter,
        by_requests,  # requests is slow to import
    )

    try:
        return model_info.by_client(
            web.Client(host.network_options, by_requests, Reporter("fit", emit)), model.wanted(host)
        )
    finally:
        emit(Progressed("fit", None))


def survey_on(target: Target, at_hub: bool, from_here: bool = False) -> ModelInfo:
    """The hub is asked by the side that would download."""
    host = target.host
    model = gguf_of(target.service.engine)
    target.emit(Progressed("fit", {"label": "reading the model's header", "done": 0, "total": 0, "unit": ""}))
    try:
        if isinstance(model, HubGguf) and at_hub:
            asked = call(model_info.of_hub, model.wanted(host), host.network_options, host.network.proxy or "")
            found = survey_from_here(model, host, target.emit) if from_here else target.session.ask(asked)
        else:
            found = target.session.ask(call(model_info.of_files, target.plans[model.name].path))
    finally:
        target.emit(Progressed("fit", None))
    if not found["projector"] and (projector := model.projector(host, paths_of(target.plans))):
        found["projector"] = target.session.ask(call(files.size, projector))
    return found


def fit_of(engine: Engine, found: ModelInfo, room: Room) -> Fit:
    assert engine.sizing
    return Fit(engine.sizing(found), {**asdict(engine.serve), "devices": room.devices}, room.free)

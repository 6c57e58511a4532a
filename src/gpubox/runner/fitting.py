"""Bringing together a model's header, an engine's arithmetic and a host's cards."""

from dataclasses import dataclass

from msgspec.structs import asdict

from gpubox.engine.engine import Engine
from gpubox.engine.sizing import Card, Fit, usable
from gpubox.onhost.artifacts import model_info
from gpubox.onhost.artifacts.model_info import ModelInfo
from gpubox.onhost.runtime import files
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.onhost.system import gpus
from gpubox.remote.calls import call
from gpubox.report.events import Progressed
from gpubox.runner.plan import Steps
from gpubox.runner.target import Target
from gpubox.runner.via import DIRECT, Via
from gpubox.step import paths_of
from gpubox.steps.drivers import NvidiaDriver
from gpubox.steps.gguf import HubGguf, OwnGguf
from gpubox.steps.named_model import OwnModel, RepoModel


@dataclass(frozen=True)
class FreeMemory:
    devices: list[int]
    free: int  # MiB
    place: str  # as "on 2 x Tesla V100"
    card: Card = Card()


def model_of(engine: Engine) -> RepoModel | OwnModel:
    if not (engine.sizing and isinstance(engine.serves, RepoModel | OwnModel)):
        message = f"fit is for GGUF and safetensors models, and the recipe {engine.host.recipe} does not size one"
        raise Failure(message, "add --model OWNER/NAME", code=USAGE)
    return engine.serves


def driver_of(steps: Steps) -> NvidiaDriver | None:
    return next((step for step in steps if isinstance(step, NvidiaDriver)), None)


def free_memory(target: Target) -> FreeMemory | None:
    """Return what is free, with what the server that is to be replaced would free. None if no card can be seen."""
    if not (driver := driver_of(target.steps)):
        return FreeMemory([], target.machine["memory"] >> 20, "in RAM")
    facts: gpus.NvidiaFacts = target.facts[driver.name]
    devices = driver.cards.chosen(facts["gpus"])
    cards = [gpu for gpu in facts["gpus"] if gpu["index"] in devices and gpu["memory"]]
    if not cards or len(cards) < len(devices):
        return None
    present_devices = target.installed_serve.get("devices", devices)
    share = facts["held"] // max(1, len(present_devices))
    taken_by_card = [gpu["used"] - (share if gpu["index"] in present_devices else 0) for gpu in cards]
    taken = max(0, sum(taken_by_card))
    free = max(0, sum(usable(gpu["memory"]) for gpu in cards) - taken)
    others = f", beside {', '.join(facts['others'])}" if facts["others"] else ""
    memory = usable(min(gpu["memory"] for gpu in cards))
    card = Card(memory, max(0, memory - max(0, *taken_by_card)), min(map(gpus.capability_of, cards)))
    return FreeMemory(devices, free, f"on {len(cards)} x {cards[0]['name']}{others}", card)


def fit_of(engine: Engine, found: ModelInfo, room: FreeMemory) -> Fit:
    assert engine.sizing
    return Fit(engine.sizing(found, room.card), {**asdict(engine.serve), "devices": room.devices}, room.free)


def model_info_on(target: Target, at_hub: bool, via: Via = DIRECT) -> ModelInfo:
    """Read the model's header: at the hub, or from the file on the host. The steps are planned again for it."""
    model = model_of(target.service.engine)
    target.emit(Progressed("fit", {"label": "reading the model's header", "done": 0, "total": 0, "unit": ""}))
    try:
        if isinstance(model, RepoModel) and at_hub:
            info = via.model_info(target, model)
        else:
            info = target.session.ask(call(model_info.of_files, target.plans[model.name].path))
    finally:
        target.emit(Progressed("fit", None))
    target.plan(info["traits"])
    projector = isinstance(model, HubGguf | OwnGguf) and model.projector(target.host, paths_of(target.plans))
    if projector and not info["projector"]:
        info["projector"] = target.session.ask(call(files.size, projector))
    return info

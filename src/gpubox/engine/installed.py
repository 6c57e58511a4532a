"""Reading settings back from a release, a unit or a running process."""

import re
from collections.abc import Mapping
from typing import Any

from gpubox.engine.engine import Command, Engine
from gpubox.engine.flags import find_flag
from gpubox.onhost.releases import service
from gpubox.onhost.server.records import Launch
from gpubox.onhost.server.spec import Cards
from gpubox.onhost.system import card_order
from gpubox.step import Plan


def settings_of(engine: Engine, launch: Launch) -> dict[str, Any]:
    """Return the settings that make this launch, by section."""
    if not launch["command"]:
        return {}
    settings = engine.read(Command(launch["command"], launch["environment"], launch["workdir"]))
    return {**settings, "serve": with_client_address(settings["serve"], launch)}


def with_client_address(serve: dict[str, Any], launch: Launch) -> dict[str, Any]:
    """Put in the address that clients use, where the engine's command has another."""
    endpoint = launch["endpoint"]
    listen = launch["listen"]
    differs = (endpoint["host"], endpoint["port"]) != (listen["host"], listen["port"])
    return {**serve, **listen} if endpoint["port"] and differs else serve


def is_hand_written(facts: service.Facts) -> bool:
    return not facts["release"] or facts["release"]["by_hand"]


def installed_settings(engine: Engine, facts: service.Facts) -> dict[str, Any]:
    """Return the settings of the host's unit. What the unit leaves to the engine is taken from the process."""
    launch = facts["launch"]
    settings = settings_of(engine, launch)
    if not settings:
        return settings
    serve = settings["serve"]
    if process := facts["process"]:
        serve = with_reported(engine, serve, launch, process)
    if is_hand_written(facts):
        serve = engine.takeover(launch["command"], serve).serve
    return {**settings, "serve": serve}


def with_reported(engine: Engine, serve: dict[str, Any], launch: Launch, process: service.Running) -> dict[str, Any]:
    reported: dict[str, Any] = {name.removeprefix("serve."): value for name, value in process["reported"].items()}
    if process["model"] and find_flag(engine.table, "model_name").names:
        reported["model_name"] = process["model"]
    serve = reported | serve
    if process["port"] and not launch["endpoint"]["port"]:
        serve["port"] = process["port"]
    return serve if card_order.VARIABLE in launch["environment"] else with_bus_order(engine, serve, process)


def with_bus_order(engine: Engine, serve: dict[str, Any], process: service.Running) -> dict[str, Any]:
    """Return the settings that keep a process on its cards, if CUDA has numbered those otherwise than nvidia-smi."""
    numbering = process["numbering"]
    devices = serve.get("devices")
    if not (engine.on_nvidia and numbering and devices):
        return serve
    order = numbering["order"]
    visible = serve["environment"].get("CUDA_VISIBLE_DEVICES", "")
    if re.fullmatch(r"[\d, ]+", visible) and order != sorted(order):
        return {**serve, "environment": {card_order.VARIABLE: card_order.FASTEST_FIRST, **serve["environment"]}}
    if visible:
        return serve
    cards = [order[index] for index in devices if index < len(order)]
    if len(numbering["in_use"]) == len(devices) and set(numbering["in_use"]) != set(cards):
        cards = numbering["in_use"]  # what the driver shows counts for more than the guessed order
    return serve if set(cards) == set(devices) else {**serve, "devices": cards}


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Name the settings that both have, with different values."""
    return [key for key in new if key in old and old[key] != new[key]]


def cards_of(engine: Engine, launch: Launch, plans: Mapping[str, Plan]) -> Cards:
    """Return the cards that this launch serves from. The driver's plan says where the vendor's tool is."""
    sdks = [plan.values["sdk"] for plan in plans.values() if "sdk" in plan.values]
    if not (sdks and engine.uses_gpus(launch["command"])):
        return {"sdk": "", "devices": []}
    serve = settings_of(engine, launch).get("serve", {})
    return {"sdk": sdks[0], "devices": serve.get("devices") or [0]}

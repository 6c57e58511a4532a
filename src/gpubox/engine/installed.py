"""Reading settings back from what is installed on a host."""

import re
from collections.abc import Mapping
from typing import Any

from gpubox.engine.engine import Command, Engine
from gpubox.onhost.releases import service
from gpubox.onhost.server.records import Launch
from gpubox.onhost.server.spec import Cards
from gpubox.onhost.system import card_order
from gpubox.step import Plan


def settings_of(engine: Engine, launch: Launch) -> dict[str, Any]:
    if not launch["command"]:
        return {}
    settings = engine.read(Command(launch["command"], launch["environment"], launch["workdir"]))
    return {**settings, "serve": with_address(settings["serve"], launch)}


def with_address(serve: dict[str, Any], launch: Launch) -> dict[str, Any]:
    """With the address that clients use, where the engine's command has another."""
    endpoint = launch["endpoint"]
    listen = launch["listen"]
    is_moved = endpoint["port"] and (endpoint["host"], endpoint["port"]) != (listen["host"], listen["port"])
    return {**serve, **listen} if is_moved else serve


def by_bus(engine: Engine, serve: dict[str, Any], process: service.Running | None) -> dict[str, Any]:
    """For a server that CUDA numbered the cards for, the settings that mean the same cards by nvidia-smi's numbers."""
    numbering = process and process["numbering"]
    devices = serve.get("devices")
    if not (engine.on_nvidia and numbering and devices):
        return serve
    order = numbering["order"]
    held = numbering["held"]
    if re.fullmatch(r"[\d, ]+", visible := serve["environment"].get("CUDA_VISIBLE_DEVICES", "")):
        kept = {card_order.VARIABLE: card_order.FASTEST_FIRST, **serve["environment"]}
        return serve if order == sorted(order) else {**serve, "environment": kept}
    guess = [order[index] for index in devices if index < len(order)]
    cards = held if len(held) == len(devices) and set(held) != set(guess) else guess
    return serve if visible or set(cards) == set(devices) else {**serve, "devices": cards}


def installed_settings(engine: Engine, facts: service.Facts) -> dict[str, Any]:
    """What the host's unit says. What it leaves to the engine is as the process has it."""
    settings = settings_of(engine, facts["launch"])
    process = facts["process"]
    if settings and process:
        chosen = {name.partition(".")[2]: value for name, value in process["reported"].items()}
        port = {"port": process["port"]} if process["port"] and not facts["launch"]["endpoint"]["port"] else {}
        settings["serve"] = {**chosen, **settings["serve"], **port}
        if card_order.VARIABLE not in facts["launch"]["environment"]:
            settings["serve"] = by_bus(engine, settings["serve"], process)
    return settings


def cards_of(engine: Engine, launch: Launch, plans: Mapping[str, Plan]) -> Cards:
    """Those that this command serves from. A driver's plan says where its tool is."""
    sdks = [planned.values["sdk"] for planned in plans.values() if "sdk" in planned.values]
    if not (sdks and engine.uses_gpus(launch["command"])):
        return {"sdk": "", "devices": []}
    return {"sdk": sdks[0], "devices": settings_of(engine, launch).get("serve", {}).get("devices") or [0]}

"""What the watchdog and `status` are told of a service."""

from collections.abc import Mapping

from gpubox.onhost.server.records import Launch
from gpubox.onhost.server.spec import Cards
from gpubox.steps.drift import settings_of
from gpubox.steps.engines import Engine
from gpubox.steps.step import Plan


def cards_of(engine: Engine, launch: Launch, plans: Mapping[str, Plan]) -> Cards:
    """Those that this command serves from. A driver's plan says where its tool is."""
    sdks = [planned.values["sdk"] for planned in plans.values() if "sdk" in planned.values]
    if not (sdks and engine.uses_gpus(launch["command"])):
        return {"sdk": "", "devices": []}
    return {"sdk": sdks[0], "devices": settings_of(engine, launch).get("serve", {}).get("devices") or [0]}

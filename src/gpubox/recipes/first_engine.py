"""The base of engines as gpubox 0.1.0 offered it. It takes NInfer's key, address flags and replies for granted."""

from gpubox.steps import engines
from gpubox.steps.engines import Command, Health, Paths
from gpubox.steps.flags import Flag

__all__ = ["Command", "Engine", "Paths"]


class Engine(engines.Engine):
    table = [Flag("host", "--host"), Flag("port", "--port")]
    key = {"flag": "--api-key"}
    health = Health(busy="request_queue_timeout", dead="service_unavailable")
    base_setting = "profile"

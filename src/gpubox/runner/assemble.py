"""From an entry's settings to its list of steps."""

from typing import Any

from gpubox.engine import gateway_rules
from gpubox.recipe import Recipe
from gpubox.registry import errors_of
from gpubox.runner.plan import Steps, check_order
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.settings.sections import BuildSettings, Pinned
from gpubox.step import Host, Step
from gpubox.steps.gateway import with_gateway
from gpubox.steps.pool import with_pool
from gpubox.steps.prebuilt import with_archives
from gpubox.steps.service import Service


def from_settings(entry: Entry[Recipe], secrets: Secrets, home: str = "") -> tuple[Host, list[Step[Any]]]:
    """Return the host and its steps by the settings alone, with the runbook's user if they name none."""
    user = entry.settings.ssh.user or "ocadmin"
    host = entry.settings.host_of(user, user, home or ("/root" if user == "root" else f"/home/{user}"), secrets)
    return host, steps_of(entry, host)


def steps_of(entry: Entry[Recipe], host: Host) -> list[Step[Any]]:
    """Return the recipe's steps, with build.archives, the gateway and the pool worked in."""
    with errors_of(entry.given["recipe"]):
        steps = list(entry.settings.steps(host))
        check_order(steps)
        if archives := archives_of(entry.settings):
            steps = with_archives(steps, service_of(steps), archives)
        if gateway_rules.key_setting(host, service_of(steps).settings) is not False:
            steps = with_gateway(steps, service_of(steps))
        if host.gateway.pool or host.gateway.address:
            steps = with_pool(steps, service_of(steps))
        check_order(steps)
    return steps


def archives_of(settings: Recipe) -> list[Pinned]:
    build = getattr(settings, "build", None)
    return build.archives if isinstance(build, BuildSettings) else []


def service_of(steps: Steps) -> Service:
    return next(step for step in steps if isinstance(step, Service))

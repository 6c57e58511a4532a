"""Imports that go on while the first hosts log in and probe, so that nobody waits for them."""

import contextlib
import importlib

from gpubox.onhost.runtime.errors import Failure
from gpubox.remote import agent
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.recipe import Recipe


def warm_up(entry: Entry[Recipe], secrets: Secrets) -> None:
    """In the order in which a host's thread needs them. That thread tells of any failure."""
    if entry.settings.ssh.client != "openssh":
        importlib.import_module("gpubox.remote.fabric_link")
    agent.sources()
    with contextlib.suppress(Failure):
        prepare_steps(entry, secrets)


def prepare_steps(entry: Entry[Recipe], secrets: Secrets) -> None:
    from gpubox.runner.target import from_settings, service_of
    from gpubox.steps.templates import SHARED, template

    _, steps = from_settings(entry, secrets)
    for path in (entry.settings.unit_template(), *(SHARED / name for name in service_of(steps).templates.values())):
        template(path)

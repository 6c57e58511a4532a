"""Somebody's decisions that a run would undo: a rollback, a hand-written unit, or a choice of cards."""

import posixpath
from collections.abc import Iterator
from typing import Any

import msgspec

from gpubox.diagnosis.checks import Finding
from gpubox.engine.drift import Drift
from gpubox.engine.installed import changed_settings, installed_settings, is_hand_written, settings_of, with_bus_order
from gpubox.onhost.server import records
from gpubox.onhost.system import card_order, units
from gpubox.settings.common import Invalid

LEAVE_OR_REPLACE = "leave it as it is, and give gpubox's server another instance; or, to replace it, add --force"


def findings(drift: Drift) -> Iterator[Finding]:
    release = drift.facts["release"]
    if records.identifiers_of(drift.wanted).intersection(drift.facts["rejected"]):
        message = "this run would put back a release, program or commit that somebody rolled back from"
        fix = "change the settings to those of the release that runs ({inv} export), or put it back with --force"
        yield Finding("service", message, fix)
    elif is_hand_written(drift.facts) and (found := list(of_hand_written_unit(drift))):
        yield from found
    elif keep := settings_that_keep_the_cards(drift):
        message = "the cards are now numbered as nvidia-smi does, which would move the server to other cards"
        fix = "to move it, add --force. To keep it on its cards, put this in the inventory:"
        yield Finding("service", message, fix, keep={"serve": keep})
    elif release:
        yield from drift.engine.check_change(settings_of(drift.engine, release)["serve"], drift.wanted_serve)


def of_hand_written_unit(drift: Drift) -> Iterator[Finding]:
    """Yield the first thing that the user has to settle before the server is taken over."""
    facts = drift.facts
    launch = facts["launch"]
    if not launch["command"]:
        return
    user = launch["user"] or "root"
    installed = installed_settings(drift.engine, facts)
    running_flags = units.command_line(launch["command"][1:])
    has_same_program = posixpath.basename(launch["command"][0]) == posixpath.basename(drift.wanted["command"][0])
    if not (facts["shows_engine"] or has_same_program):
        message = f"the unit was written or edited by hand, and starts {launch['command'][0]} in place of the engine"
        fix = "if that is a script, start the server, so that its flags can be seen: {inv} start. Otherwise "
        yield Finding("service", message, fix + LEAVE_OR_REPLACE)
    elif facts["unit_command"]:
        message = "the unit has been edited by hand since the server started, so it is unclear which flags are meant"
        lines = [f"running: {running_flags}", f"unit:    {units.command_line(facts['unit_command'][1:])}"]
        fix = "restart the server or undo the edit; or, to overrule both, add --force"
        yield Finding("service", message, fix, evidence=lines)
    elif obstacle := obstacle_to(drift, installed):
        yield Finding("service", f"the hand-built server cannot be taken over: {obstacle}", LEAVE_OR_REPLACE)
    elif keep := settings_that_keep_the_unit(drift, installed):
        message = "the unit was written or edited by hand, and its flags differ from the wanted ones"
        lines = [f"- {running_flags}", f"+ {units.command_line(drift.wanted['command'][1:])}"]
        lines += drift.engine.takeover(launch["command"], installed["serve"]).differences
        fix = "to overrule it, add --force. To keep it, put this in the inventory:"
        yield Finding("service", message, fix, evidence=lines, keep=keep)
    elif user != drift.wanted["user"]:
        login = drift.wanted["user"]
        message = f"the hand-built server runs as {user}, and gpubox would run it as the SSH user {login}"
        yield Finding("user", message, f"log in as {user} (ssh.user); or, to accept that, add --skip-check user")


def obstacle_to(drift: Drift, installed: dict[str, Any]) -> str:
    """Say why no settings could describe the server, if none could."""
    serve = drift.engine.serve
    if drift.frontend and units.settings(drift.facts["unit"], "IPAddressDeny"):
        return "its unit limits the addresses of its clients, and the gateway would not"
    if obstacle := drift.engine.takeover(drift.facts["launch"]["command"], installed["serve"]).obstacle:
        return obstacle
    try:
        msgspec.convert({**msgspec.to_builtins(serve), **installed["serve"]}, type(serve))
    except (Invalid, msgspec.ValidationError) as error:
        return str(error)
    return ""


def settings_that_keep_the_unit(drift: Drift, installed: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that would make the wanted flags equal to the installed ones."""
    wanted = settings_of(drift.engine, drift.wanted)
    if installed["serve"].get("extra_args") == drift.given.extra_args:  # to which the model's header may have added
        wanted["serve"]["extra_args"] = drift.given.extra_args
    keep = {}
    for section, values in installed.items():
        differing = {key: value for key, value in values.items() if wanted.get(section, {}).get(key) != value}
        if differing:
            keep[section] = differing
    if drift.engine.base_setting in keep.get("serve", {}):  # the other flags are relative to it
        keep["serve"]["extra_args"] = installed["serve"]["extra_args"]
    return keep


def settings_that_keep_the_cards(drift: Drift) -> dict[str, Any]:
    """Return the settings that keep the server on its cards, where the same serve.devices would move it."""
    process = drift.facts["process"]
    if not process or drift.wanted["environment"].get(card_order.VARIABLE) != card_order.BY_BUS:
        return {}
    running = drift.running_serve(process)
    if running.get("devices") != drift.wanted_serve.get("devices"):
        return {}
    renumbered = with_bus_order(drift.engine, running, process)
    return {key: renumbered[key] for key in changed_settings(running, renumbered)}

"""How the running server differs from the settings, for tasks that measure it."""

from gpubox.engine.installed import changed_settings, installed_settings, settings_of
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.runner.target import Target
from gpubox.settings.common import Settings
from gpubox.settings.validation import fields


def differences(target: Target) -> dict[str, str]:
    """Return a line for each of `serve`'s settings that differs, and for the model and the program if they do."""
    service = target.service
    engine = service.engine
    facts = target.service_facts
    process = facts["process"]
    if not process:
        return {}
    context = target.context_for(service)
    wanted = service.builder_for(facts).release(context)
    running = (process["release"] or facts["launch"]).copy()
    running["command"] = process["command"]
    old = installed_settings(engine, facts | {"launch": running})["serve"]
    new = settings_of(engine, wanted)["serve"]
    found = {key: f"serve.{key}: {old[key]} runs, not {new[key]}" for key in changed_settings(old, new)}
    if engine.models_in(process["command"]) != engine.models_in(wanted["command"]):
        found["model"] = f"model: {engine.model_in(process['command'])} runs"
    if service.running_program(facts, context) != wanted["program"] or not wanted["program"]:
        found["program"] = "the program that runs was built from other settings"
    return found


def refuse_other_settings(target: Target) -> None:
    """Stop if the command line sets something that the server does not have."""
    overrides = target.entry.overrides
    given = set(overrides.get("serve", {}))
    read_together = {target.service.engine.base_setting, "extra_args"}
    if given & read_together:
        given |= read_together
    if "model" in overrides:
        given.add("model")
    if overrides.keys() - {"serve", "model", *fields(Settings)}:
        given.add("program")
    lines = [line for key, line in differences(target).items() if key in given]
    if lines:
        message = "this measures the server that runs, and the command line describes another"
        raise Failure(message, "provision those settings first, or leave them out", lines, USAGE)

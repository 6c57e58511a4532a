"""How the running server differs from the settings, for tasks that measure it."""

from gpubox.engine.installed import installed_settings, settings_of
from gpubox.onhost.releases.service import Facts
from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.runner.target import Target
from gpubox.settings.common import Settings
from gpubox.settings.validation import fields
from gpubox.step import Context


def differences(target: Target) -> dict[str, str]:
    """A line for each of `serve`'s settings, for the model, and for the program."""
    step = target.service
    engine = target.service.engine
    facts: Facts = target.facts[step.name]
    if not (process := facts["process"]):
        return {}
    context = Context(target.host, target.plans)
    running = (process["release"] or facts["launch"]).copy()
    wanted = step.builder_for(facts).release(context)
    running["command"] = process["command"]
    old = installed_settings(engine, facts | {"launch": running})["serve"]
    new = settings_of(engine, wanted)["serve"]
    found = {key: f"serve.{key}: {old[key]} runs, not {new[key]}" for key in new if old.get(key, new[key]) != new[key]}
    if engine.models_in(process["command"]) != engine.models_in(wanted["command"]):
        found["model"] = f"model: {engine.model_in(process['command'])} runs"
    if step.running_program(facts, context) != wanted["program"] or not wanted["program"]:
        found["program"] = "the program that runs was built from other settings"
    return found


def refuse_other_settings(target: Target) -> None:
    """Stop if the command line sets something that the server does not have."""
    overrides = target.entry.overrides
    given = {*overrides.get("serve", {}), *(["model"] if "model" in overrides else [])}
    spelt_together = {target.service.engine.base_setting, "extra_args"}
    given |= spelt_together if given & spelt_together else set()
    given |= {"program"} if overrides.keys() - {"serve", "model", *fields(Settings)} else set()
    if lines := [line for key, line in differences(target).items() if key in given]:
        message = "this measures the server that runs, and the command line describes another"
        raise Failure(message, "provision those settings first, or leave them out", lines, USAGE)

"""Whether a model fits, and which of its quants do: on a host, or on cards that are only described."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from gpubox.delivery.via_controller import read_model_info
from gpubox.engine.sizing import Card, Fit, usable
from gpubox.onhost.artifacts.model_info import Quant
from gpubox.onhost.runtime.errors import NEEDS_PERSON, USAGE, Failure
from gpubox.onhost.runtime.files import size_text
from gpubox.recipe import Recipe
from gpubox.report.events import Emit, Note, Output, Table
from gpubox.runner import fitting, preflight
from gpubox.runner.assemble import from_settings, service_of
from gpubox.runner.fitting import FreeMemory
from gpubox.runner.plan import Steps
from gpubox.runner.target import Target
from gpubox.runner.via import Via
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.gguf import HubGguf
from gpubox.steps.named_model import OwnModel, RepoModel

Provision = Callable[[list[str]], str]  # spells the command, with these flags
TITLES = ["QUANT", "DOWNLOAD", "WEIGHTS", "CACHE", "OVERHEAD", "MAX CONTEXT", "SLOTS", "VERDICT"]


def memory_of_described(gpus: str, devices: Sequence[int] | None = None) -> FreeMemory:
    """Return the memory of those of the described cards that serve.devices names."""
    found = re.fullmatch(r"(?i)(?:([1-9]\d?) ?[x×*] ?)?([1-9]\d{0,3}(?:\.\d+)?) ?(?:g|gb|gib)?", gpus.strip(), re.ASCII)
    if not found:
        raise Failure(f"--gpus takes a number of cards and the GiB of each, as 2x16, not {gpus!r}", code=USAGE)
    count = int(found[1] or 1)
    memory = round(float(found[2]) * 1024)
    chosen = list(range(count) if devices is None else devices)
    if not chosen or max(chosen) >= count:
        raise Failure(f"serve.devices is {chosen}, which does not go with --gpus {gpus}", code=USAGE)
    card = Card(memory=usable(memory), free=usable(memory))
    return FreeMemory(chosen, len(chosen) * card.free, f"on {len(chosen)} x {found[2]} GiB", card)


def model_of(steps: Steps) -> RepoModel | OwnModel:
    model = fitting.model_of(service_of(steps).engine)
    if model.missing_setting:
        raise Failure(model.missing_setting, code=USAGE)
    return model


def require_model(entry: Entry[Recipe], secrets: Secrets) -> None:
    steps = from_settings(entry, secrets)[1]
    if entry.is_provisional:  # which may remember the model
        fitting.model_of(service_of(steps).engine)
    else:
        model_of(steps)


def for_described_cards(
    entry: Entry[Recipe], secrets: Secrets, gpus: str, emit: Emit, provision: Provision
) -> dict[str, Any]:
    host, steps = from_settings(entry, secrets)
    model = model_of(steps)
    if not isinstance(model, RepoModel):
        raise Failure("model.path is on a host, so give --host in place of --gpus", code=USAGE)
    driver = fitting.driver_of(steps)
    room = memory_of_described(gpus, driver.cards.devices if driver else [])
    info = read_model_info(model, host, emit)
    service = service_of(steps)
    service.suit(info["traits"], entry.given.get("serve", {}), earlier={})
    fit = fitting.fit_of(service.engine, info, room)
    return report(fit, room, model, emit, provision)


def on_host(target: Target, via: Via, provision: Provision) -> None:
    target.observe()
    room = fitting.free_memory(target)
    if not room:
        fix = "describe them with --gpus in place of --host, or see why: {inv} preflight"
        raise Failure("the host's driver does not show the cards, or their memory", fix, code=NEEDS_PERSON)
    if driver := fitting.driver_of(target.steps):  # nothing fits on cards that the engine cannot use
        preflight.enforce(target, target.plans[driver.name].findings, skipped=(), warn=False)
    info = fitting.model_info_on(target, at_hub=True, via=via)
    target.size({})
    engine = target.service.engine
    fit = fitting.fit_of(engine, info, room)
    target.result.data |= report(fit, room, fitting.model_of(engine), target.emit, provision)


def figures(fit: Fit, quant: Quant) -> dict[str, Any]:
    need = fit.sizing.need(quant, fit.serve)._asdict()
    most = fit.max_context(quant)
    fits = fit.fits(quant)
    slots = {**fit.serve, **fit.sizing.chosen(fit, quant)}["slots"] if fits else 0
    return {"quant": quant["name"], "size": quant["size"], **need, "max_context": most, "slots": slots, "fits": fits}


def cap_context_to_model(fit: Fit, emit: Emit) -> list[str]:
    """Lower the wanted context to the model's longest, and return the flags that do so."""
    longest = fit.sizing.longest_context
    if (fit.serve["max_context"] or 0) <= longest:
        return []
    emit(Note(f"the model was trained for a context of {longest}, so these figures are for that", "warning"))
    fit.serve = {**fit.serve, "max_context": longest}
    return ["--set", f"serve.max_context={longest}"]


def cells(row: dict[str, Any], ways_to_fit: dict[str, Any], is_estimate: bool) -> list[str]:
    ways = " or ".join(f"serve.{setting}={value}" for setting, value in ways_to_fit.items())
    refusal = f"too large, unless {ways}" if ways else "too large"
    verdict = "fits" if row["fits"] else refusal
    sizes = [f"{row[part]} MiB" for part in ("weights", "cache", "overhead")]
    verdict += " (estimate)" if is_estimate else ""
    counts = [str(row[name] or "-") for name in ("max_context", "slots")]
    return [row["quant"], size_text(row["size"]), *sizes, *counts, verdict]


def report(fit: Fit, room: FreeMemory, model: RepoModel | OwnModel, emit: Emit, provision: Provision) -> dict[str, Any]:
    """Show the table and the command, and return the JSON."""
    flags = cap_context_to_model(fit, emit)
    quants = fit.sizing.info["quants"]
    uncertainty = fit.sizing.uncertainty(fit.serve)
    rows = [figures(fit, quant) for quant in quants]
    others = [quant for quant in quants if not fit.is_same_model(quant)]
    ways_to_fit = {quant["name"]: fit.ways_to_fit(quant) for quant in quants if not fit.fits(quant)}
    context = fit.serve["max_context"] or "as long as fits"
    slots = fit.serve["slots"] or "as many as fit"
    free = fit.room_for(fit.serve)
    emit(Note(f"serve.max_context is {context} and serve.slots is {slots}; there are {free} MiB {room.place}"))
    table = [
        cells(row, ways_to_fit.get(quant["name"], {}), is_estimate=bool(uncertainty) or quant in others)
        for quant, row in zip(quants, rows, strict=True)
    ]
    emit(Table([TITLES, *table]))
    if uncertainty:
        emit(Note(f"these figures are an estimate, since {uncertainty}", "warning"))
    if others:
        text = "by their names these may be other models, so their rows are estimates; to size one, set model.file"
        emit(Note(text, "warning", [quant["file"] for quant in others]))
    best = fit.largest_quant()
    command = best and provision([*(model.flags_for(best) if isinstance(model, HubGguf) else []), *flags])
    lead = "The largest that fits" if len(quants) > 1 else "It fits"
    emit(Output(f"\n{lead}:\n{command}\n" if command else "\nNone fits with these settings.\n"))
    advice = fit.sizing.advice(fit)
    if advice:
        emit(Output(f"\n{advice}\n"))
    return {
        "fit": rows,
        "room": free,
        "advice": advice or None,
        "estimate": uncertainty or None,
        "would_fit_with": ways_to_fit,
        "command": command,
    }

"""What fits on the cards, how fast it runs, and how fast it could."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.scope import Scope
from gpubox.tasks.command import command
from gpubox.tasks.provision import via_of

if TYPE_CHECKING:
    from gpubox.onhost.measure.bench import Lengths, Load
    from gpubox.runner.target import Target
    from gpubox.tasks.request import Request

MOST_CLIENTS = 256


@command
def fit(request: Request, gpus: str = "", via: str = "", add: bool = False) -> None:
    """Say whether a model fits the cards, and which of its quants do, before any download. Changes nothing."""
    from gpubox.operations import fit

    if via not in ("", "controller"):
        raise Failure(f"--via takes only controller, not {via!r}", code=USAGE)
    if (gpus and request.host) or not (gpus or request.hosts):
        raise Failure("say which cards: those of a --host, or else by --gpus, as --gpus 2x16", code=USAGE)
    if gpus:
        request.asks_hub = True
        emit = functools.partial(request.console.show, "")
        provision = functools.partial(request.provision, "", "")
        request.document = fit.for_described_cards(request.entry(), request.secrets, gpus, emit, provision)
        return
    way = via_of(via, offline=False, force=False, hosts=0)
    request.via = way
    request.adds = add

    def work(target: Target) -> None:
        fit.on_host(target, way, functools.partial(request.provision, target.result.host, target.result.instance))

    request.on_hosts(work, request.entries(Scope.ONE_OR_NEW, lambda entry: fit.require_model(entry, request.secrets)))


def lengths(prompt_tokens: str, output_tokens: str) -> Lengths:
    from gpubox.tasks.request import number

    return {
        "prompt_tokens": number("prompt-tokens", prompt_tokens, 1024, most=2**24),
        "output_tokens": number("output-tokens", output_tokens, 256),
    }


@command
def bench(
    request: Request, runs: str = "", clients: str = "", prompt_tokens: str = "", output_tokens: str = ""
) -> None:
    """Measure the live server: time to first token, and prompt and decode tokens a second."""
    from gpubox.operations import bench
    from gpubox.tasks.request import number

    load: Load = {
        "clients": number("clients", clients, 1, MOST_CLIENTS),
        "requests": number("runs", runs, 3),
        **lengths(prompt_tokens, output_tokens),
    }
    request.on_hosts(lambda target: bench.measure(target, load), Scope.ONE_THAT_CHATS, table=False)
    if rows := bench.table(request.results):
        request.console.table(rows)


@command
def tune(
    request: Request,
    clients: str = "",
    prompt_tokens: str = "",
    output_tokens: str = "",
    minutes: str = "",
    lossy: bool = False,
    save: bool = False,
    yes: bool = False,
) -> None:
    """Find the fastest settings for this box and this load. The server is out of service meanwhile."""
    from gpubox.operations import tune
    from gpubox.tasks.request import number

    options = tune.TuneOptions(
        clients=number("clients", clients, 0, MOST_CLIENTS),
        lengths=lengths(prompt_tokens, output_tokens),
        minutes=number("minutes", minutes, 0, most=24 * 60),
        lossy=lossy,
    )
    entries = request.changing().entries(Scope.ONE, may_create=save)
    with request.saving(entries, save) as saver:
        request.on_hosts(lambda target: tune.tune(target, options, None if yes else request.confirm, saver), entries)

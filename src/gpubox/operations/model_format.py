"""Which recipe --model means, where its name does not say whether the model is GGUF or safetensors."""

from gpubox.onhost.artifacts import own_model
from gpubox.onhost.net import gguf, safetensors
from gpubox.onhost.releases import installed
from gpubox.operations import by_host
from gpubox.operations.by_inventory import Reading
from gpubox.operations.scope import Scope
from gpubox.remote.calls import call
from gpubox.remote.session import Session
from gpubox.report.events import Emit, Result
from gpubox.runner.assemble import from_settings, service_of
from gpubox.runner.target import Target
from gpubox.runner.via import Via
from gpubox.settings.secrets import Secrets
from gpubox.steps.model import HubModel


def is_safetensors(paths: list[str]) -> bool:
    """Whether a repository of these files is for vLLM. One that has both formats is for llama.cpp."""
    return safetensors.has_weights(paths) and not any(map(gguf.is_model, paths))


def on_host(as_gguf: Reading, as_safetensors: Reading, session: Session, via: Via) -> Reading:
    """Go by the server that has the model already, or else by the model's files."""
    wish = as_gguf.wish
    for instance in session.ask(call(installed.instances, [])):
        is_settled = instance["release"] or wish.scope is not Scope.ONE_OR_NEW
        if is_settled and by_host.has_model(instance, wish.model["model"]):
            return as_safetensors if instance["recipe"] == as_safetensors.wish.model_recipe else as_gguf
    if wish.scope is not Scope.ONE_OR_NEW:
        return as_gguf
    entry = as_gguf.entries[0]
    target = Target(entry, session, lambda event: None, Result(entry.name))
    model = target.service.engine.serves
    assert model
    if not isinstance(model, HubModel):
        return as_safetensors if session.ask(call(own_model.is_folder, model.folder)) else as_gguf
    paths = via.paths_at_hub(target, model)
    is_uncached = via.is_offline and not paths  # as GGUF, that is
    return as_safetensors if is_uncached or is_safetensors(paths) else as_gguf


def from_controller(as_gguf: Reading, as_safetensors: Reading, secrets: Secrets, emit: Emit) -> Reading:
    """Ask the hub from this machine, for a task that has no host."""
    host, steps = from_settings(as_gguf.entries[0], secrets)
    model = service_of(steps).engine.serves
    if not isinstance(model, HubModel):
        return as_gguf
    from gpubox.delivery.via_controller import list_paths  # heavy, and a run with a host seldom needs it

    return as_safetensors if is_safetensors(list_paths(model, host, emit)) else as_gguf

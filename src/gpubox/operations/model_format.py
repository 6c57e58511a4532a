"""Finding out whether a model is GGUF or safetensors, and so which of two readings of --model is the right one."""

from gpubox.onhost.artifacts import own_model
from gpubox.onhost.net import gguf, safetensors
from gpubox.onhost.releases import installed
from gpubox.operations import by_host
from gpubox.operations.readings import Reading
from gpubox.operations.scope import Scope
from gpubox.registry import SAFETENSORS_RECIPE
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


def is_safetensors_for_host(reading: Reading, session: Session, via: Via) -> bool:
    """Go by the server that has the model already, or else by the model's files."""
    may_install = reading.selection.scope is Scope.ONE_OR_NEW
    for instance in session.ask(call(installed.instances, [])):
        if (instance["release"] or not may_install) and by_host.has_model(instance, reading.selection.model["model"]):
            return instance["recipe"] == SAFETENSORS_RECIPE
    if not may_install:
        return False
    entry = reading.entries[0]
    target = Target(entry, session, lambda event: None, Result(entry.name))
    model = target.service.engine.serves
    assert model
    if not isinstance(model, HubModel):
        return session.ask(call(own_model.is_folder, model.folder))
    paths = via.paths_at_hub(target, model)
    is_not_cached_as_gguf = via.is_offline and not paths
    return is_not_cached_as_gguf or is_safetensors(paths)


def is_safetensors_at_hub(reading: Reading, secrets: Secrets, emit: Emit) -> bool:
    """Ask the hub from this machine, for a task that has no host."""
    from gpubox.delivery.via_controller import list_paths  # heavy, and a run with a host seldom needs it

    host, steps = from_settings(reading.entries[0], secrets)
    model = service_of(steps).engine.serves
    return isinstance(model, HubModel) and is_safetensors(list_paths(model, host, emit))

"""A safetensors model: the needed files of a repository, or a folder that is already on the host."""

from dataclasses import dataclass

from gpubox.onhost.artifacts import own_model
from gpubox.onhost.net import hub
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Invalid
from gpubox.step import Host
from gpubox.steps.named_model import OwnModel, RepoModel, RepoOrPath


class SafetensorsSettings(RepoOrPath, frozen=True):
    displaces = {"repo": ["path"]}
    outdates = {"repo": ["revision"]}

    def __post_init__(self) -> None:
        for name in ("file", "size", "sha256"):
            if getattr(self, name):
                raise Invalid(f"model.{name}", "a safetensors model is many files; pin it with model.revision")


@dataclass
class HubSafetensors(RepoModel):
    """Download and verify the model."""

    with_code: bool = False

    def wanted(self, host: Host) -> hub.Wanted:
        return super().wanted(host) | {"safetensors": {"with_code": self.with_code}}


@dataclass
class OwnSafetensors(OwnModel):
    """Look at the model that model.path names."""

    def probe(self, host: Host) -> Call[own_model.Facts]:
        return call(own_model.inspect_folder, host.instance, self.folder)


def safetensors_model(
    name: str, settings: SafetensorsSettings, host: Host, with_code: bool = False
) -> HubSafetensors | OwnSafetensors:
    """Return the model's step. `with_code` also downloads the repository's Python files."""
    if settings.path:
        return OwnSafetensors(name, settings, host.path(settings.path))
    return HubSafetensors(name, settings, host.path(settings.dir, settings.repo or ""), with_code)

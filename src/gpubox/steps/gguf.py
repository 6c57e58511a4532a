"""A GGUF model: one quant of a repository, or a file that is already on the host."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from gpubox.onhost.artifacts import model, own_model
from gpubox.onhost.artifacts.model_info import Quant
from gpubox.onhost.net import gguf, hub
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Invalid, text
from gpubox.step import Context, Host, Plan
from gpubox.steps.named_model import OwnModel, RepoModel, RepoOrPath


class GgufSettings(RepoOrPath, frozen=True):
    displaces = {
        "repo": ["path"],
        "quant": ["file", "path", "size", "sha256"],
        "file": ["quant", "path", "size", "sha256"],
    }
    outdates = {"repo": ["revision", "file", "size", "sha256", "mmproj"]}

    quant: Annotated[str, text(r"\w[\w.-]*", "a quant such as Q4_K_M")] | None = None
    mmproj: str | None = None  # a file beside the model, or a path on the host

    def __post_init__(self) -> None:
        if self.file and re.search(gguf.CUT_FILE, self.file):
            raise Invalid("model.file", "it is one part of a cut file; join the parts on the host, and set model.path")
        if self.file and not self.file.lower().endswith(".gguf"):
            raise Invalid("model.file", "it must name a .gguf file of the repository")

    @property
    def is_pinned(self) -> bool:
        """Whether model.sha256 covers all files, which it does not with further shards or a projector."""
        has_shards = len(gguf.shards(self.file or "")) > 1
        has_projector = bool(self.mmproj and not self.own_projector)
        return super().is_pinned and not has_shards and not has_projector

    @property
    def own_projector(self) -> str | None:
        return self.mmproj if self.mmproj and self.mmproj.startswith(("/", "~/")) else None

    @property
    def title(self) -> str:
        """The model's name, without its quant."""
        if not self.path:
            return re.sub(r"(?i)[-_.]gguf$", "", (self.repo or "").partition("/")[2])
        return re.sub(r"(?i)\.gguf$", "", re.sub(gguf.SHARD, "", posixpath.basename(self.path)))


@dataclass
class HubGguf(RepoModel):
    """Download and verify the model."""

    settings: GgufSettings

    @property
    def result(self) -> str:
        """The file's usual path. Only the hub knows its real name."""
        settings = self.settings
        return f"{self.folder}/{settings.file or f'{settings.title}-{settings.quant or gguf.USUAL[0]}.gguf'}"

    def wanted(self, host: Host) -> hub.Wanted:
        settings = self.settings
        projector = None if settings.own_projector else settings.mmproj
        choice: gguf.Choice = {"quant": settings.quant, "file": settings.file, "projector": projector}
        return super().wanted(host) | {"file": None, "gguf": choice}

    def plan(self, facts: model.Facts, context: Context) -> Plan:
        if self.missing_setting:
            return super().plan(facts, context)
        if self.needs_listing(facts):
            planned = super().plan(facts | {"path": self.result}, context)
            named = self.settings.file or self.settings.quant or "the usual quant"
            return replace(
                planned, detail=f"download {named} of {self.settings.repo}", owns=facts["ours"], artifact=None
            )
        paths = list(facts["artifact"]["files"])
        return replace(super().plan(facts, context), owns=[*paths, *facts["ours"]], values={"last": paths[-1]})

    def projector(self, host: Host, paths: Mapping[str, str]) -> str | None:
        if own := self.settings.own_projector:
            return host.path(own)
        return self.settings.mmproj and paths.get(f"{self.name}.last", f"{self.folder}/{self.settings.mmproj}")

    def flags_for(self, quant: Quant) -> list[str]:
        """Return the flags that choose this quant on the command line."""
        if quant["name"] == quant["file"]:
            return ["--model", f"{self.settings.repo}", "--set", f"model.file={quant['file']}"]
        return ["--model", f"{self.settings.repo}:{quant['name']}"]


@dataclass
class OwnGguf(OwnModel):
    """Look at the model that model.path names."""

    settings: GgufSettings

    fix = "correct model.path or model.mmproj"

    @property
    def result(self) -> str:
        return gguf.shards(self.folder)[0]

    def projector(self, host: Host, paths: Mapping[str, str]) -> str | None:
        if own := self.settings.own_projector:
            return host.path(own)
        return self.settings.mmproj and posixpath.join(posixpath.dirname(self.folder), self.settings.mmproj)

    def probe(self, host: Host) -> Call[own_model.Facts]:
        paths = [*gguf.shards(self.folder), *filter(None, [self.projector(host, {})])]
        return call(own_model.inspect, host.instance, paths)


def gguf_model(name: str, settings: GgufSettings, host: Host) -> HubGguf | OwnGguf:
    if settings.path:
        return OwnGguf(name, settings, host.path(settings.path))
    return HubGguf(name, settings, host.path(settings.dir, settings.repo or ""))

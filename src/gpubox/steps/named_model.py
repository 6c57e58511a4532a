"""A model that the user names, whatever its format: by its repository, or by its path on the host."""

import posixpath
from dataclasses import dataclass
from typing import Any

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts import model, own_model
from gpubox.onhost.artifacts.model_traits import Traits
from gpubox.onhost.runtime.files import size_text
from gpubox.settings.common import Model, RemotePath
from gpubox.step import Context, Plan, Step
from gpubox.steps.model import HubModel


class RepoOrPath(Model, frozen=True):
    path: RemotePath | None = None

    @property
    def title(self) -> str:
        """The model's name."""
        return posixpath.basename((self.path or self.repo or "").rstrip("/"))


@dataclass
class RepoModel(HubModel):
    """Download and verify the model."""

    settings: RepoOrPath

    @property
    def missing_setting(self) -> str:
        return "" if self.settings.repo else "say which model, with --model OWNER/NAME, model.repo or model.path"

    def plan(self, facts: model.Facts, context: Context) -> Plan:
        if self.missing_setting:
            return Plan("no model is named", owns=facts["ours"])
        return super().plan(facts, context)

    def traits(self, facts: model.Facts) -> Traits | None:
        return facts["traits"]

    def exported(self, written: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that name the model. The path in `written` stays only if the model is not from a hub."""
        given = {key: value for key, value in written.items() if value}
        if "repo" not in seen:
            return {key: value for key, value in given.items() if key in ("path", "mmproj")}
        folder = given.pop("path", "").rpartition(f"/{seen['repo']}")[0] or self.settings.dir
        given.pop("quant", None)
        return given | {"dir": folder} | seen


@dataclass
class OwnModel(Step[own_model.Facts]):
    """Look at the model that model.path names."""

    name: str
    settings: RepoOrPath
    folder: str  # the file itself, for a GGUF model

    fix = "correct model.path"

    def traits(self, facts: own_model.Facts) -> Traits | None:
        return facts["traits"]

    def plan(self, facts: own_model.Facts, context: Context) -> Plan:
        artifact = facts["artifact"]
        size = size_text(sum(file["size"] or 0 for file in artifact["files"].values()))
        findings = [Finding(self.name, problem, self.fix) for problem in facts["problems"][:1]]
        detail = f"{self.result}, {size}, yours"
        return Plan(detail, path=self.result, findings=findings, owns=facts["downloaded"], artifact=artifact)

"""Configuring and building a CMake project."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, field

from gpubox.onhost.artifacts import cmake
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Section, Variable
from gpubox.steps.git import shared_clone
from gpubox.steps.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step


class BuildSettings(Section, frozen=True):
    jobs: Annotated[int, Meta(ge=1, le=256)] | None = None
    defines: dict[Variable, str] = field(default_factory=dict)


@dataclass
class Configure(Step[list[str]]):
    """Run CMake."""

    name: str
    project: cmake.Project
    needs: Needs = ()

    disturbs = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]

    def probe(self, host: Host) -> Call[list[str]]:
        return call(cmake.differences, host.stamp(self.name), self.project)

    def plan(self, facts: list[str], context: Context) -> Plan:
        if not facts and not context.force:
            return Plan(self.project["build"])
        job = Job(call(cmake.configure, context.host.stamp(self.name), self.project), low_priority=True)
        if facts in ([], ["build.ninja"]):
            return Plan("run CMake", job)
        changed = ", ".join(facts)
        return Plan(
            f"run CMake for {changed}",
            job,
            findings=shared_clone(context, self.project, f"other build flags ({changed})"),
        )


@dataclass
class Build(Step[cmake.BuildFacts]):
    """Compile the engine."""

    name: str
    project: cmake.Project
    jobs: int | None
    program: str  # the target that is served
    source: Step[Any]  # the step that it builds from
    needs: Needs = ()

    disturbs = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]

    @property
    def result(self) -> str:
        return self.project["outputs"][self.program]

    def probe(self, host: Host) -> Call[cmake.BuildFacts]:
        return call(cmake.inspect_build, host.stamp(self.name), self.project)

    def plan(self, facts: cmake.BuildFacts, context: Context) -> Plan:
        path, targets = self.result, " and ".join(self.project["outputs"])
        values = {"commit": context.of(self.source).identity}
        identity = facts["inputs"] if values["commit"] else ""
        # Ninja cannot know of flags that CMake has yet to be given.
        current = facts["stamped"] or (facts["clean"] and not any(context.of(step).job for step in self.needs))
        if current and identity and not context.force:
            return Plan(f"{targets} are current", path=path, identity=identity, values=values)
        job = Job(
            call(cmake.build, context.host.stamp(self.name), self.project, self.jobs, identity),
            low_priority=True,
            requires=Requirements(disk=0 if current else 2 * GB, memory=3 * GB),
        )
        return Plan(f"build {targets}", job, path, identity, values=values)

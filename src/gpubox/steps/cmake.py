"""Configuring and building a CMake project."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpubox.onhost.artifacts import cmake, shared_build
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step
from gpubox.steps.git import shared_clone_findings
from gpubox.steps.toolkit import DEFINES, Toolkit


def found_later(project: cmake.Project, toolkit: Toolkit | None) -> list[str]:
    """Name the defines that only the toolkit's plan can give. The probe comes first, so it reports what CMake has."""
    return [name for name in DEFINES if name not in project["defines"]] if toolkit else []


def toolkit_defines(project: cmake.Project, toolkit: Toolkit | None, context: Context) -> dict[str, str]:
    values = context.of(toolkit).values if toolkit else {}
    return {name: values.get(name, "") for name in found_later(project, toolkit)}


@dataclass
class Configure(Step[cmake.ConfigureFacts]):
    """Run CMake."""

    name: str
    project: cmake.Project
    needs: Needs = ()
    toolkit: Toolkit | None = None

    affects_server = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]

    def probe(self, host: Host) -> Call[cmake.ConfigureFacts]:
        return call(cmake.inspect, host.stamp(self.name), self.project, found_later(self.project, self.toolkit))

    def plan(self, facts: cmake.ConfigureFacts, context: Context) -> Plan:
        defines = toolkit_defines(self.project, self.toolkit, context)
        changed = facts["differences"] + [name for name, value in defines.items() if facts["cached"][name] != value]
        if not changed and not context.force:
            return Plan(self.project["build"], owns=[self.folder])
        work = call(cmake.configure, context.host.stamp(self.name), cmake.with_defines(self.project, defines))
        job = Job(work, low_priority=True)
        names = ", ".join(changed)
        if not changed or "build.ninja" in changed:
            return Plan("run CMake", job)
        clash = (
            shared_clone_findings(context, self.project, f"other build flags ({names})")
            if all(defines.values())
            else []
        )
        return Plan(f"run CMake for {names}", job, findings=clash)


@dataclass
class Build(Step[cmake.BuildFacts]):
    """Compile the engine."""

    name: str
    project: cmake.Project
    jobs: int | None
    program: str  # the target that is served
    source: Step[Any]  # the step that it builds from
    needs: Needs = ()
    toolkit: Toolkit | None = None
    most_jobs: int = cmake.MOST_JOBS  # when their number goes by cores and memory
    runs_with: Sequence[str] = ()  # the packages that the program needs where it is not built

    affects_server = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]

    @property
    def result(self) -> str:
        return self.project["outputs"][self.program]

    def probe(self, host: Host) -> Call[cmake.BuildFacts]:
        return call(cmake.inspect_build, host.stamp(self.name), self.project, found_later(self.project, self.toolkit))

    def plan(self, facts: cmake.BuildFacts, context: Context) -> Plan:
        path = self.result
        targets = " and ".join(self.project["outputs"])
        commit = context.of(self.source).identity
        defines = toolkit_defines(self.project, self.toolkit, context)
        identity = facts["inputs"] if commit and facts["cached"] == defines else ""
        # Ninja cannot know of flags that CMake has yet to be given.
        current = facts["stamped"] or (facts["clean"] and not any(context.of(step).job for step in self.needs))
        if current and identity and not context.force:
            verb = "are" if len(self.project["outputs"]) > 1 else "is"
            return Plan(f"{targets} {verb} current", path=path, identity=identity, values={"commit": commit})
        project = cmake.with_defines(self.project, defines)
        work = call(shared_build.ensure, context.host.stamp(self.name), project, self.jobs, self.most_jobs, identity)
        job = Job(work, low_priority=True, requires=Requirements(disk=0 if current else 2 * GB, memory=3 * GB))
        return Plan(f"build {targets}", job, path, identity, values={"commit": commit})

    def offer(self, host: Host) -> Call[Offer]:
        return call(shared_build.offer, host.stamp(self.name), self.project, found_later(self.project, self.toolkit))

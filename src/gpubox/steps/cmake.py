"""Configuring and building a CMake project."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpubox.diagnosis.checks import numbers
from gpubox.onhost.artifacts import cmake, shared_build
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step
from gpubox.steps.git import shared_clone_findings


class Platform(NamedTuple):
    """What a build has to suit, of the things that only the host can tell."""

    cpu_flags: Collection[str]  # as in /proc/cpuinfo
    cuda: list[int]  # the toolkit's version, or [] with none
    driver: int  # its branch, or 0


@dataclass
class Configure(Step[cmake.ConfigureFacts]):
    """Run CMake."""

    name: str
    project: cmake.Project
    needs: Needs = ()
    toolkit: Step[Any] | None = None
    defines_for: Callable[[Platform], dict[str, str]] | None = None

    affects_server = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]

    def probe(self, host: Host) -> Call[cmake.ConfigureFacts]:
        return call(cmake.inspect, host.stamp(self.name), self.project)

    def chosen_defines(self, toolkit: Plan, context: Context) -> dict[str, str]:
        """Return the defines that depend on the host. The project's own outrank them."""
        defines = {name: value for name, value in toolkit.values.items() if name.startswith("CMAKE_")}
        if self.defines_for:
            version = numbers(toolkit.values.get("version", ""))
            branch = int(toolkit.values.get("branch", 0))
            defines |= self.defines_for(Platform(context.machine["cpu_flags"], version, branch))
        return {name: value for name, value in defines.items() if name not in self.project["defines"]}

    def plan(self, facts: cmake.ConfigureFacts, context: Context) -> Plan:
        toolkit = context.of(self.toolkit) if self.toolkit else Plan("there is no toolkit")
        wanted = self.chosen_defines(toolkit, context)
        current = facts["chosen"]
        changed = facts["differences"] + [name for name in wanted | current if wanted.get(name) != current.get(name)]
        if not changed and not context.force:
            return Plan(self.project["build"], owns=[self.folder], values=wanted)
        work = call(cmake.configure, context.host.stamp(self.name), cmake.with_defines(self.project, wanted))
        job = Job(work, low_priority=True)
        if not changed or "build.ninja" in changed or toolkit.job:  # the toolkit's job may change the defines again
            return Plan("run CMake", job, values=wanted)
        names = ", ".join(changed)
        clash = shared_clone_findings(context, self.project, f"other build flags ({names})")
        return Plan(f"run CMake for {names}", job, findings=clash, values=wanted)


@dataclass
class Build(Step[cmake.BuildFacts]):
    """Compile the engine."""

    name: str
    project: cmake.Project
    jobs: int | None
    program: str  # the target that is served
    source: Step[Any]  # the step that it builds from
    needs: Needs = ()
    most_jobs: int = cmake.MOST_JOBS  # when their number goes by cores and memory
    runs_with: Sequence[str] = ()  # the packages that the program needs where it is not built

    affects_server = True

    def __post_init__(self) -> None:
        self.folder = self.project["build"]
        configure_steps = [step for step in self.needs if isinstance(step, Configure)]
        if not configure_steps:
            raise ValueError(f"the step {self.name} needs a Configure step in its needs=")
        self.configure = configure_steps[0]

    @property
    def result(self) -> str:
        return self.project["outputs"][self.program]

    def probe(self, host: Host) -> Call[cmake.BuildFacts]:
        return call(cmake.inspect_build, host.stamp(self.name), self.project, host.stamp(self.configure.name))

    def plan(self, facts: cmake.BuildFacts, context: Context) -> Plan:
        path = self.result
        targets = " and ".join(self.project["outputs"])
        commit = context.of(self.source).identity
        defines = dict(context.of(self.configure).values)
        identity = facts["inputs"] if commit and facts["chosen"] == defines else ""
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
        return call(shared_build.offer, host.stamp(self.name), self.project, host.stamp(self.configure.name))

"""What a step is."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Generic, Protocol, TypeVar

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts.artifact import Artifact, Offer
from gpubox.onhost.net import hub, web
from gpubox.onhost.runtime.files import STATE
from gpubox.onhost.server.instances import Neighbour, holds_any
from gpubox.remote.calls import Call
from gpubox.settings.common import Alerts, GatewaySettings, Network
from gpubox.settings.secrets import Secrets

F = TypeVar("F")
GB = 10**9
UBUNTU = "ubuntu 24.04"
CURL = ("curl", "ca-certificates")


@dataclass(frozen=True)
class Host:
    """What steps know of the host before they have looked."""

    user: str
    group: str
    home: str
    recipe: str
    network: Network
    secrets: Secrets
    template: Path | None = None  # of the server's unit
    named: str = ""  # the setting `instance`
    gateway: GatewaySettings = field(default_factory=GatewaySettings)
    alerts: Alerts = Alerts()
    address: str = ""  # by which the controller reaches it, once it has connected

    def path(self, path: str, *more: str) -> str:
        return str(PurePosixPath(self.home + path[1:] if path.startswith("~") else path, *more))

    @property
    def instance(self) -> str:
        return self.named or self.recipe

    @property
    def state(self) -> str:
        return f"{STATE}/{self.instance}"

    def stamp(self, step: str) -> str:
        return f"{self.state}/stamps/{step}.json"

    @property
    def web(self) -> web.Network:
        mirror = (self.network.apt_mirror or "").rstrip("/")
        return {"connections": self.network.connections, "patience": self.network.patience, "apt_mirror": mirror}


@dataclass(frozen=True)
class Requirements:
    """What a job needs of the host. Preflight checks them all before the first job starts."""

    disk: int = 0  # bytes that it will write under the step's folder
    memory: int = 0  # the least RAM and swap
    system: str = ""  # the one OS that it works on
    apt: bool = False  # it is apt.install, and takes along the packages of later jobs


@dataclass(frozen=True)
class Job:
    call: Call[object]
    root: bool = False
    stoppable: bool = True  # dpkg and a cutover are not
    low_priority: bool = False
    packages: Sequence[str] = ()  # installed first, if they are missing
    requires: Requirements = Requirements()
    # What it takes from package indexes, for a controller that has to carry it all:
    installs: Call[list[str]] | None = None  # names the packages that the job itself gives apt
    repository: str = ""  # an apt repository that it adds first, whose key is what the step's `fetch` gets
    wheels: Sequence[str] = ()  # what it asks pip for
    stores: Sequence[str] = ()  # URLs that its downloads try first, with a file's hash after them
    if_killed: Call[None] | None = None  # mends what it leaves. Such a job is not started again by itself


@dataclass(frozen=True)
class Question:
    """What a person must agree to before the run's first job. Both calls are made as root."""

    text: str
    arises: Call[bool]
    on_yes: Call[None]


@dataclass(frozen=True)
class Plan:
    """What a step makes of the facts. With no job, it is done."""

    detail: str
    job: Job | None = None
    path: str = ""  # where its result is, or will be
    identity: str = ""  # names the result for later steps; "" while that is about to change
    present: bool = False  # the result is there to use, although a job would check it
    findings: Sequence[Finding] = ()
    reboot: str = ""  # why the host must reboot before its GPUs can be used
    diff: Sequence[str] = ()
    check: Job | None = None  # may find, with no download, that the result is already there
    safeguard: Job | None = None  # runs before any step that could disturb a live server
    owns: Sequence[str] = ()  # what `uninstall --purge` looks at. It removes only what gpubox made
    artifact: Artifact | None = None  # its result by content, for a release to name
    values: Mapping[str, str] = field(default_factory=dict)  # what else later steps need of it
    proof: Call[None] | None = None  # a check too slow for a probe, made before the step counts as done
    precondition: Call[None] | None = None  # a check that only root can make, before the run's first job
    question: Question | None = None

    @property
    def paths(self) -> set[str]:
        """Where all that it stands for is. Of an artifact that is only the present one."""
        return {self.path, *(self.artifact["files"] if self.artifact else self.owns)} - {""}


@dataclass(frozen=True)
class Context:
    host: Host
    earlier: Mapping[str, Plan] = field(default_factory=dict)
    force: bool = False
    chosen: Collection[str] = ()  # the steps of this run
    neighbours: Sequence[Neighbour] = ()  # the box's other instances
    skipped_checks: Collection[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)  # of all steps that were observed

    def sharing(self, path: str) -> list[str]:
        """The other instances that are made from what is at this path."""
        return [other["name"] for other in self.neighbours if holds_any(path, other["uses"])]

    def of(self, step: "Step[Any]") -> Plan:
        return self.earlier[step.name]


class Cache(Protocol):
    """The controller's store of downloads. Each method returns once the thing is there, verified."""

    def file(self, urls: list[str], sha256: str, pin: str) -> None: ...
    def model(self, wanted: hub.Wanted) -> hub.Manifest: ...
    def commit(self, urls: list[str], ref: str) -> str: ...


class Step(Generic[F]):
    name: str
    needs: "Needs" = ()  # earlier steps whose results it uses
    folder = "/"  # where it writes
    background = False  # later steps go on while its job runs
    disturbs = False  # it may change what a hand-built server runs from
    uses_gpus = False  # a pending reboot comes before it
    downloads = False  # `fetch` and `--via controller` apply to it
    installs = False  # its job's log is apt's
    blocked_by_dependencies = True  # their findings stop it too

    @property
    def dependencies(self) -> list[str]:
        return [step.name for step in self.needs]

    @property
    def result(self) -> str:
        """Where its result usually is, for tasks that do not look at the host."""
        return self.folder

    @property
    def lacks(self) -> str:
        """What must be set before it can run. Tasks that only look at a host go on without."""
        return ""

    @property
    def help(self) -> str:
        """What it does, for the task of its name."""
        return (inspect.getdoc(type(self)) or "").partition("\n")[0]

    def probe(self, host: Host) -> Call[F]:
        raise NotImplementedError

    def plan(self, facts: F, context: Context) -> Plan:
        raise NotImplementedError

    def settled(self, facts: F) -> "Step[F]":
        """The step with what only the host can tell filled in, for `fetch` to go by."""
        return self

    def fetch(self, cache: Cache, host: Host, url: str) -> object:
        """Put what it downloads into the cache. Returns its job's `delivery`, given the cache's URL on the host."""
        return None

    def offer(self, host: Host) -> Call[Offer] | None:
        """Asks what its result is to other hosts, so that only one of them fetches or builds it."""
        return None

    def export(self, facts: F) -> dict[str, Any]:
        """The settings that would make the same result elsewhere."""
        return {}


Needs = Sequence[Step[Any]]


def paths_of(plans: Mapping[str, Plan]) -> dict[str, str]:
    """Each step's result by the step's name, and its other values as STEP.NAME."""
    values = {f"{step}.{name}": value for step, plan in plans.items() for name, value in plan.values.items()}
    return {**{step: plan.path for step, plan in plans.items()}, **values}

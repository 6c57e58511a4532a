"""What a step is: it probes the host, makes a plan from the facts, and names the job that carries the plan out."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts.artifact import Artifact, Offer
from gpubox.onhost.artifacts.model_traits import Traits
from gpubox.onhost.net import hub, web
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime.files import STATE
from gpubox.onhost.server.instances import Neighbour, holds_any
from gpubox.onhost.server.remembered import Remembered
from gpubox.onhost.system import distributions
from gpubox.onhost.system.cuda import Repository
from gpubox.onhost.system.machine import Facts as MachineFacts
from gpubox.remote.calls import Call
from gpubox.settings.common import Alerts, GatewaySettings, Network
from gpubox.settings.secrets import Secrets

F = TypeVar("F")
GB = 10**9
CURL = ("curl", "ca-certificates")


@dataclass(frozen=True)
class Host:
    """What steps know of the host before they have probed it."""

    user: str
    group: str
    home: str
    recipe: str
    instance: str  # names the unit and the state folder
    network: Network
    gateway: GatewaySettings
    alerts: Alerts
    secrets: Secrets
    template: Path  # of the server's unit
    # These are known once the controller has connected.
    address: str = ""  # by which it reaches the host
    name: str = ""  # what the user calls the box
    to_remember: Remembered | None = None

    def path(self, path: str, *more: str) -> str:
        """Join the parts of a path on the host, and expand a leading ~."""
        start = self.home + path[1:] if path.startswith("~") else path
        return str(PurePosixPath(start, *more))

    @property
    def state(self) -> str:
        return f"{STATE}/{self.instance}"

    def stamp(self, step: str) -> str:
        """Return the file in which a step records its costly work."""
        return f"{self.state}/stamps/{step}.json"

    @property
    def network_options(self) -> web.NetworkOptions:
        mirror = (self.network.apt_mirror or "").rstrip("/")
        return {"connections": self.network.connections, "patience": self.network.patience, "apt_mirror": mirror}


class Requirements(NamedTuple):
    """What a job needs of the host. Preflight checks them all before the first job starts."""

    disk: int = 0  # bytes that it will write under the step's folder
    memory: int = 0  # the least RAM and swap, in bytes
    known_system: bool = False  # it works only on the systems of distributions.py
    apt: bool = False  # the job is apt.install, which also installs the packages of later jobs


class IndexDownloads(NamedTuple):
    """What a job takes from package indexes. With --via controller-only, the controller fetches it."""

    apt_packages: Call[list[str]] | None = None  # a call that names them
    apt_repository: Repository | None = None  # one that the job adds first
    apt_components: Sequence[str] = ()  # of the system's own archive, which the job enables first
    wheels: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    """A call that changes the host. It runs there in a systemd unit, so it outlasts the connection."""

    call: Call[object]
    root: bool = False
    stoppable: bool = True  # dpkg and a cutover are not
    low_priority: bool = False
    packages: Sequence[str] = ()  # installed first, if they are missing
    requires: Requirements = Requirements()
    from_indexes: IndexDownloads = IndexDownloads()


class Question(NamedTuple):
    """What a person must agree to before the run's first job. Both calls are made as root."""

    text: str
    applies: Call[bool]
    on_yes: Call[None]


@dataclass(frozen=True)
class Plan:
    """What a step makes of the facts. With no job, the step is done."""

    detail: str  # the step's line in the output
    job: Job | None = None
    path: str = ""  # where its result is, or will be
    identity: str = ""  # names the result for later steps; "" while that is about to change
    present: bool = False  # the result can be used, although a job would check it
    findings: Sequence[Finding] = ()
    reboot: str = ""  # why the host must reboot before its GPUs can be used
    owns: Sequence[str] = ()  # the paths that `uninstall --purge` considers. It removes only what gpubox made
    artifact: Artifact | None = None  # the result by its content, for the release to record
    values: Mapping[str, str] = field(default_factory=dict)  # other results that later steps need

    @property
    def paths(self) -> set[str]:
        """The paths that the result takes up. Earlier versions of an artifact are not among them."""
        others = self.artifact["files"] if self.artifact else self.owns
        return {self.path, *others} - {""}


@dataclass(frozen=True)
class Context:
    """What a plan may depend on, besides the step's own facts."""

    host: Host
    machine: MachineFacts
    earlier: Mapping[str, Plan] = field(default_factory=dict)  # the plans of the steps before this one
    force: bool = False  # --force was given, and the step's job has yet to run
    chosen: Collection[str] = ()  # the steps of this run
    neighbours: Sequence[Neighbour] = ()  # the box's other instances
    skipped_checks: Collection[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)  # of all steps that were probed
    overrules: bool = False  # --force was given. Use it for a finding that is still true after the job

    @property
    def distribution(self) -> distributions.Distribution:
        return distributions.named(self.machine["base"])

    def instances_using(self, path: str) -> list[str]:
        return [other["name"] for other in self.neighbours if holds_any(path, other["uses"])]

    def of(self, step: "Step[Any]") -> Plan:
        return self.earlier[step.name]


class Cache(Protocol):
    """The controller's store of downloads. Each method returns once the thing is there, verified."""

    def file(self, urls: list[str], sha256: str, hash_setting: str) -> None: ...
    def model(self, wanted: hub.Wanted) -> hub.Manifest: ...
    def wheels(self, wheels: list[Item], index: str) -> None: ...
    def commit(self, urls: list[str], ref: str) -> str: ...


class Step(Generic[F]):
    """A kind of step defines `probe` and `plan`. F is the type of its facts. The other methods are optional."""

    name: str
    needs: "Needs" = ()  # earlier steps whose results it uses
    folder = "/"  # where it writes
    background = False  # later steps go on while its job runs
    affects_server = False  # it may change files that a hand-built server runs from
    uses_gpus = False  # a pending reboot comes before it
    downloads = False  # the task `fetch` and --via controller apply to it
    uses_apt = False  # its job's log is apt's
    blocked_by_dependencies = True  # their findings stop it too

    def probe(self, host: Host) -> Call[F]:
        """Return the call that reads the step's facts on the host. That call must change nothing."""
        raise NotImplementedError

    def plan(self, facts: F, context: Context) -> Plan:
        """Decide what is left to do, with no I/O."""
        raise NotImplementedError

    @property
    def dependencies(self) -> list[str]:
        return [step.name for step in self.needs]

    @property
    def result(self) -> str:
        """Where its result usually is, for tasks that do not look at the host."""
        return self.folder

    @property
    def missing_setting(self) -> str:
        """An error message, if the step cannot run until something is set."""
        return ""

    @property
    def help(self) -> str:
        """What it does, for the help of the task of its name."""
        return (inspect.getdoc(type(self)) or "").partition("\n")[0]

    def root_check(self, facts: F, context: Context) -> Call[None] | None:
        """Return a check that only root can make. It is made before the run's first job."""
        return None

    def question(self, facts: F, context: Context) -> Question | None:
        return None

    def diff(self, facts: F, context: Context) -> list[str]:
        """Return the lines that show what its job would change."""
        return []

    def final_check(self, context: Context) -> Call[None] | None:
        """Return a check that is too slow for a probe. It is made before the step counts as done."""
        return None

    def verify_existing(self, facts: F, context: Context) -> Job | None:
        """Return a job that may find, with no download, that the result is on the host already."""
        return None

    def traits(self, facts: F) -> Traits | None:
        """Return what the model says of itself, if the result is a model that is on the host."""
        return None

    def resolved(self, facts: F) -> "Step[F]":
        """Return the step with what only the host can tell filled in, for `fetch` to go by."""
        return self

    def fetch(self, cache: Cache, host: Host) -> object:
        """Put what it downloads into the controller's cache.

        If only the download can tell which files those are, return their manifest. The job is given it.
        """
        return None

    def offer(self, host: Host) -> Call[Offer] | None:
        """Return the call that describes its result to other hosts, so that only one fetches or builds it."""
        return None

    def export(self, facts: F) -> dict[str, Any]:
        """Return the settings that would make the same result on another host."""
        return {}


Needs = Sequence[Step[Any]]


def paths_of(plans: Mapping[str, Plan]) -> dict[str, str]:
    """Return each step's result by the step's name, and its other values as STEP.NAME."""
    paths = {}
    for step, plan in plans.items():
        paths[step] = plan.path
        for name, value in plan.values.items():
            paths[f"{step}.{name}"] = value
    return paths

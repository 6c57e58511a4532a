"""Python packages at pinned versions: in an environment of gpubox's, or already in the user's interpreter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts import imports, pip, venv
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.runtime.redaction import public_url
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, IndexDownloads, Job, Needs, Plan, Requirements, Step, paths_of

Versions = dict[str, str] | None  # by package; None if there is no environment, or the interpreter does not run


@dataclass
class PythonPackages(Step[Versions]):
    name: str
    pins: list[venv.Pin]
    forbidden: list[str]  # names that must not be installed, whichever package asks for them
    index: str  # for dependencies; "" leaves it to pip
    parent: str  # the folder that holds environments
    base: str  # the Python that makes them
    interpreter: str | None  # the user's own, which is checked and never changed
    needs: Needs = ()
    more: Sequence[str] = ()  # extra packages, which come from `index`
    modules: Sequence[str] = ()  # those that must be importable afterwards
    # Given the earlier steps' paths, it returns the variables that those imports need.
    environment: Callable[[Mapping[str, str]], dict[str, str]] | None = None

    blocked_by_dependencies = False

    def __post_init__(self) -> None:
        self.identity = self.inputs()
        self.folder = f"{self.parent}/env-{self.identity}"

    def inputs(self) -> str:
        """Return a digest of what the environment is made from."""
        pinned = [(pin["name"], pin["version"]) for pin in self.pins]
        return digest(self.interpreter or self.base, [*pinned, *sorted(self.more)])

    @property
    def result(self) -> str:
        return self.interpreter or f"{self.folder}/bin/python"

    @property
    def help(self) -> str:
        return f"Install {' and '.join(pin['name'] for pin in self.pins)} with pip."

    def probe(self, host: Host) -> Call[Versions]:
        if self.interpreter:
            return call(venv.ask_versions, self.interpreter)
        return call(venv.inspect, self.folder, host.instance)

    def plan(self, facts: Versions, context: Context) -> Plan:
        pinned = ", ".join(f"{pin['name']} {pin['version']}" for pin in self.pins)
        if self.interpreter:
            findings = self.interpreter_findings(facts)
            return Plan(f"{self.result} has {pinned}", path=self.result, identity=self.identity, findings=findings)
        is_installed = all(has_pin(facts, pin) for pin in self.pins)
        owns = [self.folder, self.parent]
        if is_installed and not context.force:
            return Plan(pinned, path=self.result, identity=self.identity, owns=owns)
        detail = f"install {', '.join([pinned, *self.more])}"
        job = self.job(context.host)
        return Plan(detail, job, path=self.result, identity=self.identity, present=is_installed, owns=owns)

    def job(self, host: Host) -> Job:
        more = list(self.more)
        wheels = [f"{pin['name']} {pin['version']} from {public_url(pin['index'])}" for pin in self.pins]
        wheels += [*more, f"the rest from {public_url(self.index) or 'the usual index'}"]
        return Job(
            call(
                venv.ensure, self.folder, self.base, self.pins, self.index, self.forbidden, host.network_options, more
            ),
            low_priority=True,
            requires=Requirements(disk=6 * GB),
            from_indexes=IndexDownloads(wheels=wheels),
        )

    def final_check(self, context: Context) -> Call[None] | None:
        if not self.modules:
            return None
        # The host puts the name of the missing module in place of {module}.
        fix = "add the package that has it to python.requirements; it is likely named {module}"
        if self.interpreter:
            fix = "install the package that has {module} there, or unset python.interpreter"
        environment = self.environment(paths_of(context.earlier)) if self.environment else {}
        return call(
            imports.require_importable, self.result, list(self.modules), environment, context.host.instance, fix
        )

    def interpreter_findings(self, facts: Versions) -> list[Finding]:
        if facts is None:
            return [Finding(self.name, f"{self.interpreter} does not run", "correct python.interpreter")]
        findings = []
        for pin in self.pins:
            if not has_pin(facts, pin):
                installed = installed_version(facts, pin) or "none"
                message = f"{self.interpreter} lacks {pin['name']} {pin['version']}; it has {installed}"
                fix = f"set {pin['setting']}.version to what it has, or unset python.interpreter"
                if not installed:
                    fix = f"install it there, correct the settings under {pin['setting']}, or unset python.interpreter"
                findings.append(Finding(self.name, message, fix))
        return findings


def installed_version(versions: Versions, pin: venv.Pin) -> str:
    return (versions or {}).get(pip.normal(pin["name"]), "")


def has_pin(versions: Versions, pin: venv.Pin) -> bool:
    """Compare the versions, without any local part such as +cu128."""
    return installed_version(versions, pin).partition("+")[0] == pin["version"].partition("+")[0]

"""Python packages at pinned versions: in an environment of ours, or already in a person's interpreter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.artifacts import imports, venv
from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.files import digest
from gpubox.remote.calls import Call, call
from gpubox.step import GB, Context, Host, Job, Needs, Plan, Requirements, Step, paths_of

Versions = dict[str, str] | None


@dataclass
class PythonPackages(Step[Versions]):
    name: str
    pins: list[venv.Pin]
    never: list[str]  # names that must not be installed, whoever asks for them
    index: str  # for dependencies; "" leaves it to pip
    parent: str  # the folder that holds environments
    base: str  # the Python that makes them
    interpreter: str | None  # a person's, which is checked and never changed
    needs: Needs = ()
    more: Sequence[str] = ()  # other packages, from `index`
    modules: Sequence[str] = ()  # that must import
    environment: Callable[[Mapping[str, str]], dict[str, str]] | None = None  # to import them in, from the steps' paths

    blocked_by_dependencies = False

    def __post_init__(self) -> None:
        pinned = [(pin["name"], pin["version"]) for pin in self.pins]
        self.identity = digest(self.interpreter or self.base, [*pinned, *sorted(self.more)])
        self.folder = f"{self.parent}/env-{self.identity}"

    @property
    def result(self) -> str:
        return self.interpreter or f"{self.folder}/bin/python"

    @property
    def help(self) -> str:
        return f"Install {' and '.join(pin['name'] for pin in self.pins)} with pip."

    def probe(self, host: Host) -> Call[Versions]:
        return (
            call(venv.ask_versions, self.interpreter)
            if self.interpreter
            else call(venv.inspect, self.folder, host.instance)
        )

    def plan(self, facts: Versions, context: Context) -> Plan:
        have = {pin["name"]: (facts or {}).get(venv.normal(pin["name"]), "") for pin in self.pins}
        wrong = [pin for pin in self.pins if have[pin["name"]].partition("+")[0] != pin["version"].partition("+")[0]]
        path = self.result
        pinned = ", ".join(f"{p['name']} {p['version']}" for p in self.pins)
        if self.interpreter:
            findings = self.complaints(facts, wrong, have)
            proof = self.proof(context)
            return Plan(f"{path} has {pinned}", path=path, identity=self.identity, findings=findings, proof=proof)
        owns = [self.folder, self.parent]
        if not wrong and not context.force:
            return Plan(pinned, path=path, identity=self.identity, owns=owns, proof=self.proof(context))
        more = list(self.more)
        web = context.host.web
        wheels = [f"{pin['name']} {pin['version']} from {redaction.public_url(pin['index'])}" for pin in self.pins]
        job = Job(
            call(venv.ensure, self.folder, self.base, self.pins, self.index, self.never, web, more),
            low_priority=True,
            wheels=[*wheels, *more, f"the rest from {redaction.public_url(self.index) or 'the usual index'}"],
            requires=Requirements(disk=6 * GB),
        )
        return Plan(f"install {', '.join([pinned, *more])}", job, path, self.identity, present=not wrong, owns=owns)

    def proof(self, context: Context) -> Call[None] | None:
        if not self.modules:
            return None
        fix = "add the package that has it to python.requirements; it is likely named {module}"
        if self.interpreter:
            fix = "install the package that has {module} there, or unset python.interpreter"
        environment = self.environment(paths_of(context.earlier)) if self.environment else {}
        return call(imports.prove, self.result, list(self.modules), environment, context.host.instance, fix)

    def complaints(self, facts: Versions, wrong: list[venv.Pin], have: dict[str, str]) -> list[Finding]:
        if facts is None:
            return [Finding(self.name, f"{self.interpreter} does not run", "correct python.interpreter")]
        return [
            Finding(
                self.name,
                f"{self.interpreter} lacks {pin['name']} {pin['version']}; it has {have[pin['name']] or 'none'}",
                f"set {pin['setting']}.package and .version to what it has, or unset python.interpreter",
            )
            for pin in wrong
        ]

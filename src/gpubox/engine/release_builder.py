"""From an engine and its settings to a release: its address, its variables, its unit and its name."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from msgspec import structs

from gpubox.engine.engine import Command, Engine, Paths
from gpubox.engine.templates import template
from gpubox.onhost.artifacts.artifact import Artifact
from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.server import environment_file, isolation
from gpubox.onhost.server.records import Release
from gpubox.onhost.server.spec import Address, Endpoint, Server, endpoint_of
from gpubox.onhost.system import card_order, units
from gpubox.settings import references
from gpubox.settings.common import is_address
from gpubox.step import Context, paths_of

SHIFT = 10000  # of an engine's port on loopback, to one that is not given to outgoing connections
FIRST_EPHEMERAL = 32768


@dataclass
class ReleaseBuilder:
    engine: Engine
    server: Server
    closed: bool  # the server is to be behind the gateway
    in_place: str  # as in `Service`
    held: dict[str, str]  # the host's secret variables that the settings do not name, as its records show them

    @property
    def is_isolated(self) -> bool:
        return self.closed or self.server["opens_ports"]

    @property
    def listen(self) -> Address:
        return {"host": self.engine.serve.host, "port": self.engine.serve.port}

    @cached_property
    def addressed(self) -> Engine:
        """The engine, told where to listen. In a network of its own it can have the very address that clients use."""
        serve = self.engine.serve
        if self.is_isolated and serve.network == isolation.HOST:
            port = serve.port + SHIFT if serve.port + SHIFT < FIRST_EPHEMERAL else serve.port % SHIFT + SHIFT
            return replace(self.engine, serve=structs.replace(serve, host="127.0.0.1", port=port))
        if self.is_isolated and not is_address(serve.host):  # it could not look up a name there
            return replace(self.engine, serve=structs.replace(serve, host="127.0.0.1"))
        return self.engine

    def endpoint(self, paths: Paths) -> Endpoint:
        engine = self.addressed
        return endpoint_of(engine.basics() | engine.server(), engine.command(paths).argv)

    def ports(self) -> list[int]:
        """Those that the server takes on the host, besides the gateway's."""
        is_private = self.is_isolated and self.engine.serve.network == isolation.PRIVATE
        of_engine = [] if is_private else self.addressed.ports()
        return of_engine if self.closed else list(dict.fromkeys([self.engine.serve.port, *of_engine]))

    @property
    def copies(self) -> bool:
        return self.engine.copied and not self.in_place

    def with_libraries(self, command: Command) -> Command:
        if not self.in_place:
            return command
        folders = filter(None, (self.in_place, command.environment.get("LD_LIBRARY_PATH")))
        return replace(command, environment={**command.environment, "LD_LIBRARY_PATH": ":".join(folders)})

    def command(self, paths: Paths) -> Command:
        command = self.addressed.command(paths)
        return replace(command, environment=self.held | command.environment)

    def kept_secrets(self, paths: Paths) -> list[str]:
        """The variables whose values the host is to take from its present release."""
        given = self.engine.command(paths).environment
        return [name for name in self.held if name not in given]

    def variables(self) -> dict[str, str]:
        """serve.environment as the engine gets it, and the secrets that the engine's flags refer to."""
        serve = self.engine.serve
        flags = [*serve.extra_args, *getattr(serve, "unchecked_args", ())]
        in_flags = {redaction.PREFIX + name: redaction.reference(name) for name in references.names_in(" ".join(flags))}
        in_command = self.with_libraries(Command([], serve.environment)).environment
        own = {name: in_command[name] for name in serve.environment}
        return {name: redaction.fill_references(value) for name, value in (own | in_flags).items()}

    def binary(self, paths: Paths, name: str) -> str:
        """The path of the program's copy in the release of this name, or "" if it has none."""
        program = PurePosixPath(self.engine.command(paths).argv[0]).name
        return f"{self.engine.host.state}/releases/{name}/{program}" if self.copies else ""

    def whole_unit(self, paths: Paths, name: str) -> str:
        """With all its variables in it."""
        host = self.engine.host
        command = self.with_libraries(self.command(paths))
        return template(host.template)(
            server=self.server,
            user=host.user,
            release=name,
            argv=[self.binary(paths, name) or command.argv[0], *command.argv[1:]],
            environment=command.environment,
            workdir=self.engine.workdir,
        )

    def hidden_variables(self, paths: Paths, name: str) -> dict[str, str]:
        """Those that stay out of the unit: the owner's, and any secret that the recipe itself sets."""
        in_unit = units.environment(self.whole_unit(paths, name))
        secrets = {variable: value for variable, value in in_unit.items() if redaction.is_secret(variable, value)}
        return secrets | dict.fromkeys(self.kept_secrets(paths), redaction.MASK) | self.variables()

    def unit(self, paths: Paths, name: str) -> str:
        """As it is written, for anybody to read."""
        unit = self.whole_unit(paths, name)
        hidden = self.hidden_variables(paths, name)
        return (
            environment_file.moved_out(unit, hidden, environment_file.path_of(self.engine.host.state, name))
            if hidden
            else unit
        )

    def name(self, program: str, paths: Paths) -> str:
        """A digest of the program and the unit, and of any secret or address that the unit does not show."""
        unit = card_order.without_it(self.whole_unit(paths, "current"))  # so the releases of 0.1.0 keep their names
        name = digest(program, (self.binary(paths, "current"), unit))
        has_references = redaction.PREFIX in unit or bool(references.names_in(unit))
        if has_references or self.addressed is not self.engine:
            return digest(name, self.variables(), self.listen, self.engine.serve.network)
        return name

    def release(self, context: Context, name: str = "") -> Release:
        engine = self.addressed
        paths = paths_of(context.earlier)
        built = context.earlier[engine.program_step]
        model = context.earlier.get(engine.model_step)
        name = name or self.name(built.identity, paths)
        binary = self.binary(paths, name)
        command = self.command(paths)
        unit = units.Unit("", self.unit(paths, name), {})
        program: Artifact = {"content": built.identity, "path": built.path, "files": {}, "since": 0}
        return {
            "workdir": unit.workdir,
            "user": unit.last("User"),
            "log": unit.log,
            "command": [binary or command.argv[0], *command.argv[1:]],
            "environment": environment_file.shown(command.environment),
            "endpoint": self.endpoint(paths),
            "listen": self.listen,
            "network": engine.serve.network if self.is_isolated else isolation.PRIVATE,
            "id": name,
            "recipe": engine.host.recipe,
            "unit": unit.text,
            "program": built.identity,
            "binary": binary,
            "commit": built.values.get("commit", ""),
            "by_hand": False,
            "artifacts": {"program": program, **({"model": model.artifact} if model and model.artifact else {})},
            "promises": engine.promises(),
            "uses": sorted({path for plan in context.earlier.values() for path in plan.paths}),
        }

"""From an engine and its settings to a release.

The settings make one `Launch` record. The release's unit and its name both come from that record.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from msgspec import structs

from gpubox.engine.engine import Engine, Paths
from gpubox.engine.templates import template
from gpubox.onhost.artifacts.artifact import Artifact
from gpubox.onhost.runtime import redaction
from gpubox.onhost.runtime.files import digest
from gpubox.onhost.server import environment_file, isolation
from gpubox.onhost.server.records import Launch, Release
from gpubox.onhost.server.spec import Address, Server, endpoint_of
from gpubox.onhost.system import card_order
from gpubox.settings import references
from gpubox.settings.common import is_address
from gpubox.step import Context, paths_of

PORT_SHIFT = 10000  # from serve.port to the engine's own port on loopback
FIRST_EPHEMERAL_PORT = 32768
UNNAMED = "current"  # in place of the name of a release that has none yet


@dataclass
class ReleaseBuilder:
    engine: Engine
    server: Server
    behind_gateway: bool
    program_folder: str  # as in `Service`
    held_secrets: dict[str, str]  # the host's secret variables that the settings do not name, redacted

    @property
    def is_isolated(self) -> bool:
        return self.behind_gateway or self.server["opens_ports"]

    @property
    def copies_program(self) -> bool:
        return self.engine.copied and not self.program_folder

    @property
    def listen(self) -> Address:
        return {"host": self.engine.serve.host, "port": self.engine.serve.port}

    @cached_property
    def placed_engine(self) -> Engine:
        """The engine with the address that it is to listen on. In a network of its own, that can be the clients'."""
        serve = self.engine.serve
        if self.is_isolated and serve.network == isolation.HOST:
            return replace(self.engine, serve=structs.replace(serve, host="127.0.0.1", port=shifted(serve.port)))
        if self.is_isolated and not is_address(serve.host):  # it could not look up a name there
            return replace(self.engine, serve=structs.replace(serve, host="127.0.0.1"))
        return self.engine

    def ports(self) -> list[int]:
        """Return the ports that the server takes on the host, besides the gateway's."""
        is_private = self.is_isolated and self.engine.serve.network == isolation.PRIVATE
        engine_ports = [] if is_private else self.placed_engine.ports()
        if self.behind_gateway:
            return engine_ports
        return list(dict.fromkeys([self.engine.serve.port, *engine_ports]))

    def launch(self, paths: Paths, name: str) -> Launch:
        """Return how the release of this name is started. Its environment still holds its secrets."""
        command = self.placed_engine.command(paths)
        program, *arguments = command.argv
        if self.copies_program:
            program = f"{self.engine.host.state}/releases/{name}/{PurePosixPath(program).name}"
        return {
            "command": [program, *arguments],
            "environment": self.held_secrets | command.environment,
            "workdir": self.engine.workdir,
            "user": self.engine.host.user,
            "log": self.server["log"],
            "endpoint": endpoint_of(self.placed_engine.server(), command.argv),
            "listen": self.listen,
            "network": self.engine.serve.network if self.is_isolated else isolation.PRIVATE,
        }

    def binary(self, launch: Launch) -> str:
        """Return the path of the release's own copy of the program, or "" if it has none."""
        return launch["command"][0] if self.copies_program else ""

    def with_libraries(self, environment: dict[str, str]) -> dict[str, str]:
        """Return the variables changed so that the program finds the libraries beside it."""
        if not self.program_folder:
            return environment
        folders = filter(None, (self.program_folder, environment.get("LD_LIBRARY_PATH")))
        return environment | {"LD_LIBRARY_PATH": ":".join(folders)}

    def user_variables(self) -> dict[str, str]:
        """Return serve.environment as the engine gets it, and the secrets that the engine's flags refer to."""
        serve = self.engine.serve
        environment = self.with_libraries(serve.environment)
        variables = {name: environment[name] for name in serve.environment}
        flags = [*serve.extra_args, *getattr(serve, "unchecked_args", ())]
        for name in references.names_in(" ".join(flags)):
            variables[redaction.PREFIX + name] = redaction.reference(name)
        return {name: redaction.fill_references(value) for name, value in variables.items()}

    def kept_secrets(self, paths: Paths) -> list[str]:
        """Name the variables whose values the host is to take from its present release."""
        given = self.engine.command(paths).environment
        return [name for name in self.held_secrets if name not in given]

    def hidden_variables(self, paths: Paths) -> dict[str, str]:
        """Return the variables that stay out of the unit: the user's, and any secret that the recipe itself sets."""
        environment = self.placed_engine.command(paths).environment
        secrets = {name: value for name, value in environment.items() if redaction.is_secret(name, value)}
        return secrets | dict.fromkeys(self.kept_secrets(paths), redaction.MASK) | self.user_variables()

    def render(self, launch: Launch, name: str, environment: dict[str, str]) -> str:
        return template(self.engine.host.template)(
            server=self.server,
            release=name,
            user=launch["user"],
            argv=launch["command"],
            workdir=launch["workdir"],
            environment=environment,
        )

    def unit(self, paths: Paths, name: str) -> str:
        """Return the unit as it is written on the host, where anybody can read it."""
        launch = self.launch(paths, name)
        hidden = self.hidden_variables(paths)
        environment = self.with_libraries(launch["environment"])
        unit = self.render(launch, name, {key: value for key, value in environment.items() if key not in hidden})
        if not hidden:
            return unit
        return environment_file.added_to(unit, environment_file.path_of(self.engine.host.state, name))

    def name(self, program: str, paths: Paths) -> str:
        """Return a digest of the program's inputs and of the launch.

        Hosts store these names, so the same settings must give the same name in every version of gpubox.
        """
        launch = self.launch(paths, UNNAMED)
        unit = self.render(launch, UNNAMED, card_order.without_default(self.with_libraries(launch["environment"])))
        name = digest(program, (self.binary(launch), unit))
        has_references = redaction.PREFIX in unit or bool(references.names_in(unit))
        if has_references or self.placed_engine is not self.engine:  # then the unit does not show all that matters
            return digest(name, self.user_variables(), self.listen, self.engine.serve.network)
        return name

    def release(self, context: Context, name: str = "") -> Release:
        paths = paths_of(context.earlier)
        built = context.of(self.engine.runs)
        name = name or self.name(built.identity, paths)
        launch = self.launch(paths, name)
        return {
            **launch,
            "environment": redaction.redact_variables(launch["environment"]),
            "id": name,
            "recipe": self.engine.host.recipe,
            "unit": self.unit(paths, name),
            "program": built.identity,
            "binary": self.binary(launch),
            "commit": built.values.get("commit", ""),
            "by_hand": False,
            "artifacts": self.artifacts(context),
            "task": self.engine.task(),
            "promises": self.placed_engine.promises(),
            "uses": sorted({path for plan in context.earlier.values() for path in plan.paths}),
        }

    def artifacts(self, context: Context) -> dict[str, Artifact]:
        built = context.of(self.engine.runs)
        artifacts: dict[str, Artifact] = {
            "program": {"content": built.identity, "path": built.path, "files": {}, "since": 0}
        }
        if self.engine.serves and (model := context.of(self.engine.serves).artifact):
            artifacts["model"] = model
        return artifacts


def shifted(port: int) -> int:
    """Return another port for this one, below those that outgoing connections are given."""
    if port + PORT_SHIFT < FIRST_EPHEMERAL_PORT:
        return port + PORT_SHIFT
    return port % PORT_SHIFT + PORT_SHIFT

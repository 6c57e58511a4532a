"""What the service and verify steps ask of an engine. Each recipe has one."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import asdict

from gpubox.diagnosis.checks import Finding
from gpubox.engine import flags
from gpubox.engine.flags import Flag
from gpubox.engine.sizing import Sizing
from gpubox.engine.tuning import Tuning, Workload
from gpubox.onhost.server.engine_key import KeyStyle
from gpubox.onhost.server.spec import ExpectedValue, Server
from gpubox.onhost.system import card_order
from gpubox.settings.common import GatewaySettings, Serve
from gpubox.step import Host, Step

Paths = Mapping[str, str]  # where each earlier step's result is, by the step's name


@dataclass(frozen=True)
class Command:
    argv: list[str]
    environment: dict[str, str]
    workdir: str = ""  # where a person's relative paths start


class Health(NamedTuple):
    """How an engine shows that it is ready, busy or dead. All but the routes are patterns."""

    ready: str = "/v1/models"  # a route that takes no slot, and gives 200 once the model is loaded
    busy: str = ""  # a reply that means: alive, but ask again
    dead: str = ""  # a reply or a log line that means: dead inside a live process
    dying: str = ""  # a log line after which the watchdog asks whether it is dead
    alive: str = ""  # a log line that clears that suspicion
    progress: str = ""  # a route whose reply changes while it works, so that a long answer is not taken for a stall


class Routes(NamedTuple):
    """The routes that the gateway passes on, each as METHOD PATH. In either part, * stands for anything."""

    queued: Sequence[str] = ("* /v1/*",)  # these wait for one of the engine's slots
    quick: Sequence[str] = ("GET /v1/*", "POST /v1/messages/count_tokens", "POST /v1/*/input_tokens")  # these take none


@dataclass
class Engine:
    host: Host
    serve: Serve
    workdir: str
    _: KW_ONLY
    runs: Step[Any]  # the step whose result is the program
    serves: Step[Any] | None = None  # the step whose result is the model

    table: ClassVar[Sequence[Flag]] = ()  # by the names of `serve`'s settings, and "model" for the model's path
    key: ClassVar[KeyStyle] = {}  # how a person's server takes an API key, so that it can be read and kept
    routes: ClassVar[Routes] = Routes()
    base_setting: ClassVar[str] = ""  # one of `serve` that stands for many flags, which extra_args then add to
    health: ClassVar[Health] = Health()
    request: ClassVar[dict[str, Any]] = {"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 32}
    copied: ClassVar[bool] = False  # each release has its own copy of the program
    slots_flag: ClassVar[str] = ""  # its spellings, if one flag says how many requests it serves at once
    on_nvidia: ClassVar[bool] = False  # it is told to number the cards as nvidia-smi and serve.devices do
    sizing: ClassVar[type[Sizing] | None] = None  # for a GGUF model: how much memory it takes

    @property
    def program_step(self) -> str:
        return self.runs.name

    @property
    def model_step(self) -> str:
        return self.serves.name if self.serves else ""

    @property
    def program_name(self) -> str:
        """Text in the command that tells this engine's unit from another program's."""
        return PurePosixPath(self.runs.result).name

    def values(self, paths: Paths) -> dict[str, Any]:
        """What the table's flags are given."""
        return {**asdict(self.serve), "model": paths.get(self.model_step)}

    def command(self, paths: Paths) -> Command:
        words = flags.spell(self.table, self.values(paths))
        return Command([paths[self.program_step], *words, *self.serve.extra_args], self.environment())

    def environment(self) -> dict[str, str]:
        return {**({card_order.VARIABLE: card_order.BY_BUS} if self.on_nvidia else {}), **self.serve.environment}

    def own_variables(self, command: Command) -> dict[str, str]:
        """The part of a command's environment that is serve.environment."""
        ours = (card_order.VARIABLE, card_order.BY_BUS) if self.on_nvidia else None
        return {name: value for name, value in command.environment.items() if (name, value) != ours}

    def by_hand(self, paths: Paths) -> Command:
        """The command for somebody who runs it in a shell."""
        return self.command(paths)

    def read(self, command: Command) -> dict[str, Any]:
        """From a command back to its settings. Commands that mean the same give the same."""
        values, other = flags.parse(self.table, command.argv[1:])
        values.pop("model", None)
        return {"serve": {**values, "extra_args": other, "environment": self.own_variables(command)}}

    def model_in(self, argv: list[str]) -> str:
        return str(flags.parse(self.table, argv[1:])[0].get("model", ""))

    def models_in(self, argv: list[str]) -> list[str]:
        """The model, and any file that is loaded with it."""
        return [self.model_in(argv)]

    def server(self) -> Server:
        return {
            **self.basics(),
            "host": flags.find(self.table, "host", self.serve.host).default or "127.0.0.1",
            "port": flags.find(self.table, "port", self.serve.port).default or 0,
            "model": flags.find(self.table, "model_name").default or "",
        }

    def promises(self) -> list[ExpectedValue]:
        """The settings that `verify` reads back from the running server."""
        return []

    def gpu_check(self, paths: Paths) -> list[str]:
        """A command that fails when a new process cannot reach the GPUs."""
        return []

    def uses_gpus(self, argv: list[str]) -> bool:
        """Whether `gpu_check` matters to this command, which may be an earlier release's."""
        return True

    def objections(self, installed: dict[str, Any], wanted: dict[str, Any]) -> Sequence[Finding]:
        """Against going from these `serve` settings to those, unless with --force."""
        return ()

    def slots(self) -> int:
        """How many requests it serves at once."""
        return 1

    def tuning(self, occasion: Workload) -> Tuning:
        return Tuning([])

    def ports(self) -> list[int]:
        return [self.serve.port]

    def exposure(self) -> str:
        """Why its ports other than serve.port are a danger, if they are. It is then isolated even with no key."""
        return ""

    def warnings(self) -> Sequence[Finding]:
        return ()

    def basics(self) -> Server:
        """What the host is told of any engine. `server` adds the defaults of this one."""
        return {
            "unit": self.host.instance,
            "recipe": self.host.recipe,
            "program": self.program_name,
            "state": self.host.state,
            "log": self.host.path(self.serve.log),
            "other_logs": [],
            "host": "0.0.0.0",
            "port": self.serve.port,
            "model": "",
            "host_flags": flags.find(self.table, "host").names,
            "port_flags": flags.find(self.table, "port").names,
            "model_flags": flags.find(self.table, "model_name").names,
            "slot_flags": self.slots_flag.split(),
            "slots": 1 if self.slots_flag else self.slots(),
            "key": self.key,
            "routes": {"queued": list(self.routes.queued), "quick": list(self.routes.quick)},
            "opens_ports": bool(self.exposure()),
            "login": self.host.user,
            "request": self.request,
            "timed": {},
            "expect": "",
            "any_answer": False,
            "ready": self.health.ready,
            "busy": self.health.busy,
            "dead": self.health.dead,
            "alive": self.health.alive,
            "dying": self.health.dying,
            "progress": self.health.progress,
            "start_seconds": self.serve.start_timeout,
            "drain": None if self.host.gateway == GatewaySettings() else self.host.gateway.drain,
        }

    def portable(self, path: PurePosixPath) -> str:
        """The path as a setting that also suits another user's home."""
        return str("~" / path.relative_to(self.host.home) if path.is_relative_to(self.host.home) else path)

    number = staticmethod(flags.number)

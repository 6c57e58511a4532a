"""The base class of engines. A recipe's engine says how its server is started, read back and checked."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import asdict

from gpubox.diagnosis.checks import Finding
from gpubox.engine.flags import Flag, find_flag, format_flags, parse_flags
from gpubox.engine.sizing import Serving, Sizing
from gpubox.engine.tuning import Tuning, Workload
from gpubox.onhost.artifacts.model_traits import Task, Traits
from gpubox.onhost.server.engine_key import KeyStyle
from gpubox.onhost.server.spec import ExpectedValue, Server
from gpubox.onhost.system import card_order
from gpubox.settings.common import GatewaySettings, Serve
from gpubox.step import Host, Step

Paths = Mapping[str, str]  # where each earlier step's result is, by the step's name


class Command(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    workdir: str = ""  # where relative paths in a hand-written command start


class Takeover(NamedTuple):
    """What it means to serve with gpubox's engine in place of a hand-built one."""

    serve: dict[str, Any]  # the settings that come nearest
    differences: Sequence[str] = ()  # what changes all the same
    obstacle: str = ""  # why it cannot be done


class Health(NamedTuple):
    """How an engine shows that it is ready, busy or dead. All but the routes are regular expressions."""

    ready: str = "/v1/models"  # a route that takes no slot, and gives 200 once the model is loaded
    busy: str = ""  # a reply that means: alive, but ask again
    dead: str = ""  # a reply or a log line that means: dead inside a live process
    dying: str = ""  # a log line after which the watchdog asks whether it is dead
    alive: str = ""  # a log line that clears that suspicion
    progress: str = ""  # a route whose reply changes while it works, so that a long answer is not taken for a stall
    shows_all_progress: bool = False  # in that reply, so that the watchdog may restart it when it stalls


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

    # Its command line:
    table: ClassVar[Sequence[Flag]] = ()  # by the names of `serve`'s settings, and "model" for the model's path
    slots_flag: ClassVar[str] = ""  # its spellings, if one flag says how many requests it serves at once
    model_name_flag: ClassVar[Flag | None] = (
        None  # gives the model's id for clients, if the table's model_name does not
    )
    base_setting: ClassVar[str] = ""  # the name of a `serve` setting that expands to many flags, such as "profile"
    task_flags: ClassVar[Mapping[Task, str]] = {}  # the spellings of the flag that each task other than chat needs
    key: ClassVar[KeyStyle] = {}  # how a hand-built server takes an API key, so that the key can be kept

    # Its HTTP API:
    routes: ClassVar[Routes] = Routes()
    health: ClassVar[Health] = Health()
    request: ClassVar[dict[str, Any]] = {"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 32}
    expected_text: ClassVar[str] = ""  # in the answer to that request
    bench_options: ClassVar[dict[str, Any]] = {}  # what `bench` adds to that request

    copied: ClassVar[bool] = False  # each release has its own copy of the program
    on_nvidia: ClassVar[bool] = False  # it is told to number the cards as nvidia-smi and serve.devices do
    sizing: ClassVar[type[Sizing] | None] = None  # how much memory it takes for a model that the user names

    # From settings to a command.

    def command(self, paths: Paths) -> Command:
        flags = format_flags(self.table, self.values(paths))
        return Command([paths[self.runs.name], *flags, *self.serve.extra_args], self.environment())

    def shell_command(self, paths: Paths) -> Command:
        """Return the command for somebody who starts the server by hand."""
        return self.command(paths)

    def values(self, paths: Paths) -> dict[str, Any]:
        """Return the value of each flag in the table."""
        return {**asdict(self.serve), "model": self.model_path(paths)}

    def model_path(self, paths: Paths) -> str | None:
        return paths[self.serves.name] if self.serves else None

    def environment(self) -> dict[str, str]:
        order = {card_order.VARIABLE: card_order.BY_BUS} if self.on_nvidia else {}
        return order | self.serve.environment

    # From a command back to settings.

    def read(self, command: Command) -> dict[str, Any]:
        """Return the settings that make this command. Commands that mean the same give the same settings."""
        values, extra_args = parse_flags(self.table, command.argv[1:])
        values.pop("model", None)
        return {"serve": {**values, "extra_args": extra_args, "environment": self.user_variables(command)}}

    def takeover(self, argv: list[str], serve: dict[str, Any]) -> Takeover:
        """Describe the takeover of a hand-built server, from its command and the settings that were read from it."""
        return Takeover(serve)

    def user_variables(self, command: Command) -> dict[str, str]:
        """Return the part of a command's environment that is serve.environment."""
        return card_order.without_default(command.environment) if self.on_nvidia else dict(command.environment)

    def model_in(self, argv: list[str]) -> str:
        values, _ = parse_flags(self.table, argv[1:])
        return str(values.get("model", ""))

    def models_in(self, argv: list[str]) -> list[str]:
        """Return the model, and any file that is loaded with it."""
        return [self.model_in(argv)]

    def usual_model_path(self, argv: list[str]) -> PurePosixPath:
        """Return the model's path without the hash suffix that is added when two models have the same name."""
        return PurePosixPath(re.sub(r"\.[0-9a-f]{12}(?=(\.\w+)?$)", "", self.model_in(argv)))

    def path_setting(self, path: PurePosixPath) -> str:
        """Spell a path as a setting that also suits another user's home."""
        return str("~" / path.relative_to(self.host.home) if path.is_relative_to(self.host.home) else path)

    # What a recipe may add.

    @property
    def program_name(self) -> str:
        """Text in the command that tells this engine's unit from another program's."""
        return PurePosixPath(self.runs.result).name

    def suited_to(self, traits: Traits, given: Collection[str]) -> dict[str, Any]:
        """Return the `serve` settings that the model calls for. `given` names those that the user has set."""
        return {}

    def check_model(self, traits: Traits) -> Sequence[Finding]:
        """Return the reasons why it could not serve this model. An engine with `sizing` is asked before a download."""
        return ()

    def kept_from(self, earlier: Serving) -> dict[str, Any]:
        """Return the settings that were chosen for the cards earlier, and that this run should keep."""
        return {}

    def model_id(self) -> str:
        """Return the model's id for clients, as far as the settings tell."""
        return getattr(self.serve, "model_name", None) or self.server()["model"] or self.host.recipe

    def task(self) -> Task:
        return "chat"

    def slots(self) -> int:
        """Return how many requests it serves at once."""
        return 1

    def ports(self) -> list[int]:
        return [self.serve.port]

    def exposure(self) -> str:
        """Say why its ports other than serve.port are a danger, if they are. It is then isolated even with no key."""
        return ""

    def other_logs(self) -> list[str]:
        """Return glob patterns for the logs that it writes by itself."""
        return []

    def promises(self) -> list[ExpectedValue]:
        """Return the settings that `verify` reads back from the running server."""
        return []

    def gpu_check(self, paths: Paths) -> list[str]:
        """Return a command that fails when a new process cannot reach the GPUs."""
        return []

    def uses_gpus(self, argv: list[str]) -> bool:
        """Whether this command, which may be an earlier release's, runs on GPUs."""
        return True

    def check_change(self, installed: dict[str, Any], wanted: dict[str, Any]) -> Sequence[Finding]:
        """Return the reasons not to go from one set of `serve` settings to the other. --force overrules them."""
        return ()

    def tuning(self, workload: Workload) -> Tuning:
        return Tuning([])

    def server(self) -> Server:
        """Return what the host is told about this engine."""
        host_flag = find_flag(self.table, "host", self.serve.host)
        port_flag = find_flag(self.table, "port", self.serve.port)
        model_name_flag = self.model_name_flag or find_flag(self.table, "model_name")
        return {
            "unit": self.host.instance,
            "recipe": self.host.recipe,
            "program": self.program_name,
            "state": self.host.state,
            "log": self.host.path(self.serve.log),
            "other_logs": self.other_logs(),
            "host": host_flag.default or "127.0.0.1",
            "port": port_flag.default or 0,
            "model": model_name_flag.default or "",
            "host_flags": host_flag.names,
            "port_flags": port_flag.names,
            "model_flags": model_name_flag.names,
            "flag_variables": {flag.variable: flag.names for flag in self.table if flag.variable},
            "slot_flags": self.slots_flag.split(),
            "task_flags": {task: flags.split() for task, flags in self.task_flags.items()},
            "slots": 1 if self.slots_flag else self.slots(),
            "key": self.key,
            "routes": {"queued": list(self.routes.queued), "quick": list(self.routes.quick)},
            "opens_ports": bool(self.exposure()),
            "login": self.host.user,
            "request": self.request,
            "timed": self.bench_options,
            "expect": self.expected_text,
            "any_answer": False,
            "ready": self.health.ready,
            "busy": self.health.busy,
            "dead": self.health.dead,
            "alive": self.health.alive,
            "dying": self.health.dying,
            "progress": self.health.progress,
            "shows_all_progress": self.health.shows_all_progress,
            "start_seconds": self.serve.start_timeout,
            "drain": None if self.host.gateway == GatewaySettings() else self.host.gateway.drain,
        }

"""How ninfer-serve is started, recognised and proved."""

from dataclasses import dataclass
from typing import Any

from gpubox.engine.engine import Command, Engine, Health, Paths, Routes
from gpubox.engine.flags import Flag, parse_flags
from gpubox.engine.tuning import Knob, Option, Tuning, Workload
from gpubox.recipes.ninfer import flags as ninfer_flags
from gpubox.recipes.ninfer.settings import NinferServe

SPEC = Flag("spec", "--spec")
DRAFT = Flag("draft", "--draft-tokens")


@dataclass
class NinferEngine(Engine):
    serve: NinferServe

    copied = True
    on_nvidia = True
    key = {"flag": "--api-key"}
    base_setting = "profile"
    model_name_flag = Flag("model_name", "--model-id", "qwen3.8-27b")
    table = ninfer_flags.TABLE
    slots_flag = "--max-concurrency"
    health = Health(
        busy="request_queue_timeout",
        dead="service_unavailable",
        dying=r"service_unavailable|\[req \d+\] error .*(?i:cuda)",
        alive=r"\[req \d+\] done|listening on",
    )
    routes = Routes(
        queued=["POST /v1/chat/completions", "POST /v1/responses", "POST /v1/messages"],
        quick=["GET /v1/*", "DELETE /v1/responses/*", "POST /v1/messages/count_tokens", "POST /v1/responses/*"],
    )
    request = {
        "messages": [{"role": "user", "content": "你好，请用一句话自我介绍"}],
        "max_tokens": 50,
        "enable_thinking": False,  # it is on by default, and would use up a short answer's tokens
    }

    def command(self, paths: Paths) -> Command:
        flags = [*ninfer_flags.spell(self.serve.flags), *self.serve.unchecked_args]
        return Command([paths[self.runs.name], str(self.model_path(paths)), *flags], self.environment())

    def model_in(self, argv: list[str]) -> str:
        return "".join(argv[1:2])

    def read(self, command: Command) -> dict[str, Any]:
        flags, unknown = ninfer_flags.parse(command.argv[2:])
        model = self.usual_model_path(command.argv)
        if "--devices" in flags:  # then --device only repeats the first of them
            flags.pop("--device", None)
        serve, other = parse_flags(self.table, ninfer_flags.spell(flags))
        serve.pop("tp", None)
        context = str(serve["max_context"])
        flags = {**ninfer_flags.parse(other)[0], "--max-context": context}
        profiles = {
            name: ninfer_flags.of_profile(name, context)
            for name in ninfer_flags.PROFILES
            if "GSQ" in model.name or "gsq" not in name
        }
        profile = max(
            (name for name in profiles if profiles[name].items() <= flags.items()), key=lambda name: len(profiles[name])
        )
        extra = {name: flags[name] for name in sorted(flags) if name not in profiles[profile]}
        serve |= {"profile": profile, "extra_args": ninfer_flags.spell(extra), "unchecked_args": unknown}
        return {
            "serve": {**serve, "environment": self.user_variables(command)},
            "model": {"dir": self.path_setting(model.parent), "file": model.name},
        }

    def gpu_check(self, paths: Paths) -> list[str]:
        return ["nvidia-smi", "-L"]

    def slots(self) -> int:
        return int(self.serve.flags.get(self.slots_flag) or 1)

    def tuning(self, workload: Workload) -> Tuning:
        """A profile must keep the model, and its sight or the lack of it. The context is kept by naming it."""
        flags = self.serve.flags
        present = self.serve.profile
        profiles: list[Option] = [
            {"profile": name, "max_context": self.serve.max_context}
            for name, theirs in ninfer_flags.PROFILES.items()
            if name not in (present, "runbook")
            and ("gsq" in name, "--vision" in theirs) == ("gsq" in present, "--vision" in flags)
        ]
        spec = flags.get("--spec") or "mtp"
        drafted = flags.get("--draft-tokens")
        counts = (3, 5, 4, 2, 1) if spec == "mtp" else (7, 11, 15, 4)
        drafts = Knob([{SPEC: spec, DRAFT: count} for count in counts if str(count) != drafted])
        if workload.lossy or flags.get("--kv-dtype") == "int8":
            return Tuning([Knob(profiles), drafts])
        return Tuning([drafts], "the profiles that keep the model, which use the 8-bit cache")

"""How ninfer-serve is started, read back and checked."""

from dataclasses import dataclass
from typing import Any

from gpubox.api import Command, Engine, Flag, Health, Knob, Paths, Routes, Tuning, Workload, parse_flags

from . import flags as ninfer_flags
from .settings import NinferServe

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
        flags = [*ninfer_flags.as_words(self.serve.flags), *self.serve.unchecked_args]
        return Command([paths[self.runs.name], str(self.model_path(paths)), *flags], self.environment())

    def model_in(self, argv: list[str]) -> str:
        return "".join(argv[1:2])

    def read(self, command: Command) -> dict[str, Any]:
        flags, unknown = ninfer_flags.parse(command.argv[2:])
        if "--devices" in flags:  # then --device only repeats the first of them
            flags.pop("--device", None)
        serve, other_words = parse_flags(self.table, ninfer_flags.as_words(flags))
        serve.pop("tp", None)
        other_flags, _ = ninfer_flags.parse(other_words)
        model = self.usual_model_path(command.argv)
        profile, extra = closest_profile({**other_flags, "--max-context": str(serve["max_context"])}, model.name)
        serve |= {
            "profile": profile,
            "extra_args": ninfer_flags.as_words(extra),
            "unchecked_args": unknown,
            "environment": self.user_variables(command),
        }
        return {"serve": serve, "model": {"dir": self.path_setting(model.parent), "file": model.name}}

    def gpu_check(self, paths: Paths) -> list[str]:
        return ["nvidia-smi", "-L"]

    def slots(self) -> int:
        return int(self.serve.flags.get(self.slots_flag) or 1)

    def tuning(self, workload: Workload) -> Tuning:
        flags = self.serve.flags
        spec = flags.get("--spec") or "mtp"
        counts = (3, 5, 4, 2, 1) if spec == "mtp" else (7, 11, 15, 4)
        drafts = Knob([{SPEC: spec, DRAFT: count} for count in counts if str(count) != flags.get("--draft-tokens")])
        if not (workload.lossy or flags.get("--kv-dtype") == "int8"):
            return Tuning([drafts], "the profiles that keep the model, which use the 8-bit cache")
        profiles = Knob([{"profile": name, "max_context": self.serve.max_context} for name in self.other_profiles()])
        return Tuning([profiles, drafts])

    def other_profiles(self) -> list[str]:
        """Name the tuned profiles for the same model, with vision if it has vision now."""
        present = self.serve.profile
        names = []
        for name, flags in ninfer_flags.PROFILES.items():
            has_same_model = ("gsq" in name) == ("gsq" in present)
            has_same_vision = ("--vision" in flags) == ("--vision" in self.serve.flags)
            if has_same_model and has_same_vision and name not in (present, "runbook"):
                names.append(name)
        return names


def closest_profile(flags: ninfer_flags.Flags, model_file: str) -> tuple[str, ninfer_flags.Flags]:
    """Return the largest profile that these flags contain, and the flags beyond it."""
    contained = {}
    for name in ninfer_flags.PROFILES:
        profile = ninfer_flags.of_profile(name, flags["--max-context"])
        if profile.items() <= flags.items() and ("GSQ" in model_file or "gsq" not in name):
            contained[name] = profile
    largest = max(contained, key=lambda name: len(contained[name]))
    return largest, {name: flags[name] for name in sorted(flags) if name not in contained[largest]}

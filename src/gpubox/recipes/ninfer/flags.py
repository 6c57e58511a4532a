"""ninfer-serve's flags, the rules between them, and the author's tuned profiles."""

import math
import re
from typing import Literal, NoReturn

from gpubox.api import Flag, Invalid, nearest

Flags = dict[str, str | None]  # a switch has None
Profile = Literal["runbook", "balanced", "fast", "two-slots", "vision", "max-context", "gsq-text", "gsq-vision"]

INT = 2**31 - 1
TEXT = "text"
SWITCH = "switch"
# What each flag takes: a range of ints or of floats, a set of words, any text, or nothing.
FLAGS: dict[str, tuple[float, float] | set[str] | str] = {
    **dict.fromkeys("--host --devices --api-key --model-id --request-log-jsonl --kv-capacity".split(), TEXT),
    **dict.fromkeys("--lm-head-draft --vision --no-thinking --preserve-thinking".split(), SWITCH),
    **dict.fromkeys("--no-cuda-graph --no-prefix-reuse --cors --greedy".split(), SWITCH),
    **dict.fromkeys("--device --top-k --log-stats-interval-ms --media-cache-mib".split(), (0, INT)),
    **dict.fromkeys(
        "--max-pending-requests --pending-timeout-ms --prefill-chunk --default-max-tokens".split(), (1, INT)
    ),
    **dict.fromkeys(
        "--max-request-mib --media-live-mib --response-store-max-records --response-store-max-mib".split(), (1, INT)
    ),
    **dict.fromkeys(["--top-p", "--min-p"], (0.0, 1.0)),
    **dict.fromkeys(["--presence-penalty", "--frequency-penalty"], (-2.0, 2.0)),
    "--port": (1, 65535),
    "--tp": (1, 2),
    "--max-context": (1, 1_048_576),
    "--kv-dtype": {"bf16", "int8"},
    "--max-concurrency": (1, 8),
    "--spec": {"mtp", "dflash", "dflash2"},
    "--draft-tokens": (1, 15),
    "--vision-max-tokens": (1, 32768),
    "--rope": {"native", "yarn"},
    "--yarn-factor": (1.0, 64.0),
    "--yarn-origin": {"262144"},
    "--temperature": (0.0, 2.0),
    "--seed": (0, 2**64 - 1),
    "--media-preprocess-threads": (0, 64),
}
# The flags that have settings, with the engine's defaults. "tp" is the number of devices.
TABLE = [
    Flag("tp", "--tp"),
    Flag("devices", "--devices --device", [0]),
    Flag("host", "--host", "127.0.0.1"),
    Flag("port", "--port", 8080),
    Flag("max_context", "--max-context", 8192),
]
OWNERS = {
    **{name: f"serve.{flag.setting}" for flag in TABLE for name in flag.names},
    "--tp": "serve.devices",
    "--api-key": "the variable GPUBOX_API_KEY",
}


def parse(words: list[str]) -> tuple[Flags, list[str]]:
    """Return the known flags, and the words that are none."""
    flags: Flags = {}
    unknown = []
    remaining = iter(words)
    for word in remaining:
        if word not in FLAGS:
            unknown.append(word)
        elif FLAGS[word] == SWITCH:
            flags[word] = None
        else:
            flags[word] = next(remaining, "")
    return flags, unknown


def as_words(flags: Flags) -> list[str]:
    return [word for pair in flags.items() for word in pair if word is not None]


def tuned(draft: int, context: int, chunk: int, slots: int, more: str = "--kv-capacity context") -> Flags:
    sizes = f"--draft-tokens {draft} --max-context {context} --prefill-chunk {chunk} --max-concurrency {slots}"
    return parse(f"--kv-dtype int8 --spec mtp --lm-head-draft {sizes} {more}".split())[0]


VISION = "--vision --vision-max-tokens 2048"
PROFILES: dict[str, Flags] = {
    "runbook": {"--max-context": "8192"},
    "balanced": tuned(3, 180224, 4096, 1, ""),
    "fast": tuned(5, 180224, 4096, 1),
    "two-slots": tuned(3, 155648, 4096, 2),
    "vision": tuned(3, 155648, 1024, 2, f"{VISION} --kv-capacity context"),
    "max-context": tuned(3, 200000, 1024, 1),
    "gsq-text": tuned(3, 262144, 4096, 3, "--kv-capacity auto"),
    "gsq-vision": tuned(3, 262144, 1024, 3, f"{VISION} --kv-capacity auto"),
}


def of_profile(profile: str, context: str | None) -> Flags:
    """Return a profile's flags. Its cache follows the context that is chosen."""
    return {
        name: context if value == "context" or name == "--max-context" else value
        for name, value in PROFILES[profile].items()
    }


def rejection(word: str) -> Invalid:
    name, equals, _ = word.partition("=")
    hint = nearest(name, FLAGS)
    if equals and name in FLAGS:
        hint = "a value is a separate argument"
    elif not hint.startswith("did you mean"):
        hint = "for a newer engine's flag use serve.unchecked_args"
    return Invalid("serve.extra_args", f"the engine would reject {name}{'=...' if equals else ''}; {hint}")


def combine(own: dict[str, str], profile: str, extra_args: list[str]) -> Flags:
    """Return the settings' own flags, then the profile's, then the extra ones."""
    extra, unknown = parse(extra_args)
    if unknown:
        raise rejection(unknown[0])
    implied = {**own, "--device": own["--devices"].partition(",")[0]}
    for name in extra.keys() & OWNERS.keys():
        if extra.pop(name) != implied.get(name):
            raise Invalid("serve.extra_args", f"{name} is set by {OWNERS[name]}")
    return {**own, **of_profile(profile, own["--max-context"]), **extra}


def is_valid(value: str | None, kind: tuple[float, float] | set[str] | str) -> bool:
    if isinstance(kind, set):
        return value in kind
    if isinstance(kind, str):
        return value != ""
    least, most = kind
    number = r"-?\d+" if isinstance(least, int) else r"-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?"
    return value is not None and bool(re.fullmatch(number, value, re.ASCII)) and least <= float(value) <= most


def describe(kind: tuple[float, float] | set[str] | str) -> str:
    if isinstance(kind, tuple):
        return f"{kind[0]} to {kind[1]}"
    return " or ".join(sorted(kind)) if isinstance(kind, set) else "a value"


def check(flags: Flags) -> None:
    """Refuse what the engine would reject when it starts."""
    for name, value in flags.items():
        if not is_valid(value, FLAGS[name]):
            raise Invalid(OWNERS.get(name, "serve.extra_args"), f"{name} takes {describe(FLAGS[name])}, not {value!r}")
    check_context(flags)
    check_cache(flags)
    check_speculation(flags)


def reject(reason: str, key: str = "serve.extra_args") -> NoReturn:
    raise Invalid(key, f"the engine would reject this: {reason}")


def number_of(flags: Flags, name: str, default: float) -> float:
    return float(flags.get(name) or default)


def check_context(flags: Flags) -> None:
    uses_yarn = flags.get("--rope") == "yarn"
    longest = 262144 * (number_of(flags, "--yarn-factor", 4) if uses_yarn else 1)
    if number_of(flags, "--max-context", 0) > longest:
        reject("--max-context is at most 262144, or that times --yarn-factor", "serve.max_context")
    if longest > 1_048_576 or longest % 1:
        reject("262144 times --yarn-factor must be whole, and at most 1048576")
    if uses_yarn and ("--vision" in flags or flags.get("--spec") in ("dflash", "dflash2")):
        reject("--rope yarn goes with neither vision nor dflash")
    if number_of(flags, "--prefill-chunk", 128) % 128:
        reject("--prefill-chunk must be a multiple of 128")


def check_cache(flags: Flags) -> None:
    if flags.get("--kv-capacity") == "auto":
        return
    if not is_valid(flags.get("--kv-capacity", "1"), (1, INT)):
        reject("--kv-capacity is a number or auto")
    context = number_of(flags, "--max-context", 0)
    slots = number_of(flags, "--max-concurrency", 1)
    capacity = number_of(flags, "--kv-capacity", context)
    if capacity < context:
        reject("--kv-capacity must be at least --max-context")
    pages = math.ceil(capacity / 64)
    if not slots <= pages <= slots * math.ceil(context / 64):
        reject("--kv-capacity is outside the usable range for the context and concurrency")


def check_speculation(flags: Flags) -> None:
    spec = flags.get("--spec")
    if not spec and flags.keys() & {"--draft-tokens", "--lm-head-draft"}:
        reject("--draft-tokens and --lm-head-draft require --spec")
    if spec == "mtp" and not 1 <= number_of(flags, "--draft-tokens", 0) <= 5:
        reject("--spec mtp requires --draft-tokens from 1 to 5")
    if spec == "dflash":
        reject("--spec dflash is not for this model, nor for two cards or vision")
    if spec == "dflash2" and flags["--tp"] != "2":
        reject("--spec dflash2 requires two devices")
    if spec == "dflash2" and "--draft-tokens" not in flags:
        reject("--spec dflash2 requires --draft-tokens")

"""ninfer-serve's flags, the rules between them, and the author's tuned profiles."""

import math
import re
from collections.abc import Iterator
from typing import Literal

from gpubox.engine.flags import Flag
from gpubox.settings.common import Invalid
from gpubox.settings.validation import nearest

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
    """The known flags, and the words that are not."""
    flags: Flags = {}
    unknown = []
    rest = iter(words)
    for word in rest:
        if word in FLAGS:
            flags[word] = None if FLAGS[word] == SWITCH else next(rest, "")
        else:
            unknown.append(word)
    return flags, unknown


def spell(flags: Flags) -> list[str]:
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
    """A profile's flags, with its cache following the context that is chosen."""
    return {
        name: context if value == "context" or name == "--max-context" else value
        for name, value in PROFILES[profile].items()
    }


def rejection(word: str) -> Invalid:
    name, equals, _ = word.partition("=")
    if equals and name in FLAGS:
        hint = "a value is a separate argument"
    elif not (hint := nearest(name, FLAGS)).startswith("did you mean"):
        hint = "for a newer engine's flag use serve.unchecked_args"
    return Invalid("serve.extra_args", f"the engine would reject {name}{'=...' if equals else ''}; {hint}")


def combine(own: dict[str, str], profile: str, extra_args: list[str]) -> Flags:
    extra, unknown = parse(extra_args)
    if unknown:
        raise rejection(unknown[0])
    agreed = {**own, "--device": own["--devices"].partition(",")[0]}
    for name in extra.keys() & OWNERS.keys():
        if extra.pop(name) != agreed.get(name):
            raise Invalid("serve.extra_args", f"{name} is set by {OWNERS[name]}")
    return {**own, **of_profile(profile, own["--max-context"]), **extra}


def fits(value: str | None, kind: tuple[float, float] | set[str] | str) -> bool:
    if isinstance(kind, tuple):
        number = r"-?\d+" if isinstance(kind[0], int) else r"-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?"
        return bool(value and re.fullmatch(number, value, re.ASCII)) and kind[0] <= float(value or 0) <= kind[1]
    return value in kind if isinstance(kind, set) else value != ""


def described(kind: tuple[float, float] | set[str] | str) -> str:
    if isinstance(kind, tuple):
        return f"{kind[0]} to {kind[1]}"
    return " or ".join(sorted(kind)) if isinstance(kind, set) else "a value"


def check(flags: Flags) -> None:
    for name, value in flags.items():
        if not fits(value, kind := FLAGS[name]):
            raise Invalid(OWNERS.get(name, "serve.extra_args"), f"{name} takes {described(kind)}, not {value!r}")
    for broken, key, reason in rules(flags):
        if broken:
            raise Invalid(key, f"the engine would reject this: {reason}")


def rules(flags: Flags) -> Iterator[tuple[object, str, str]]:
    def number(name: str, default: float) -> float:
        return float(flags.get(name) or default)

    extra = "serve.extra_args"
    context = number("--max-context", 0)
    slots = number("--max-concurrency", 1)
    spec = flags.get("--spec")
    yarn = flags.get("--rope") == "yarn"
    reach = 262144 * number("--yarn-factor", 4)
    yield (
        context > (reach if yarn else 262144),
        "serve.max_context",
        "--max-context is at most 262144, or that times --yarn-factor",
    )
    yield (
        yarn and (reach > 1_048_576 or reach % 1),
        extra,
        "262144 times --yarn-factor must be whole, and at most 1048576",
    )
    yield (
        yarn and ("--vision" in flags or spec in ("dflash", "dflash2")),
        extra,
        "--rope yarn goes with neither vision nor dflash",
    )
    yield number("--prefill-chunk", 128) % 128, extra, "--prefill-chunk must be a multiple of 128"
    if flags.get("--kv-capacity") != "auto":
        yield not fits(flags.get("--kv-capacity", "1"), (1, INT)), extra, "--kv-capacity is a number or auto"
        capacity = number("--kv-capacity", context)
        yield capacity < context, extra, "--kv-capacity must be at least --max-context"
        pages = math.ceil(capacity / 64)
        most = slots * math.ceil(context / 64)
        yield (
            not slots <= pages <= most,
            extra,
            "--kv-capacity is outside the usable range for the context and concurrency",
        )
    yield (
        not spec and flags.keys() & {"--draft-tokens", "--lm-head-draft"},
        extra,
        "--draft-tokens and --lm-head-draft require --spec",
    )
    yield (
        spec == "mtp" and not 1 <= number("--draft-tokens", 0) <= 5,
        extra,
        "--spec mtp requires --draft-tokens from 1 to 5",
    )
    yield spec == "dflash", extra, "--spec dflash is not for this model, nor for two cards or vision"
    yield spec == "dflash2" and flags["--tp"] != "2", extra, "--spec dflash2 requires two devices"
    yield spec == "dflash2" and "--draft-tokens" not in flags, extra, "--spec dflash2 requires --draft-tokens"

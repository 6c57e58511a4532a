"""What `tune` may vary."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpubox.engine.flags import Flag, format_flags, parse_flags
from gpubox.engine.sizing import Serving

Option = Mapping[str | Flag, Any]  # values for settings of `serve`, and for flags of serve.extra_args


class Knob(NamedTuple):
    options: Sequence[Option]  # other than the present one, the likeliest first
    tries: int | None = None  # the most options to try, of those that are valid and fit in memory; None for all


class Workload(NamedTuple):
    """What an engine chooses its knobs by."""

    serve: Serving  # with the cards that are in use
    clients: int
    lossy: bool  # options that may lower the answers' quality are allowed
    cores: int


class Tuning(NamedTuple):
    knobs: Sequence[Knob]  # the one with the most effect first
    hint: str = ""  # what else --lossy would try
    compile_seconds: float = 0  # how much longer a start may take under settings that are new to the engine
    requests: int = 1  # that each client sends in a row. It takes several to show what steady traffic gains


def with_option(serve: Serving, option: Option) -> dict[str, Any]:
    """Return the settings with the option's values in them."""
    flags = [key for key in option if isinstance(key, Flag)]
    _, others = parse_flags(flags, serve["extra_args"])
    words = format_flags(flags, {flag.setting: option[flag] for flag in flags})
    named = {key: value for key, value in option.items() if isinstance(key, str)}
    return {**serve, "extra_args": [*others, *words], **named}

"""What changes when gpubox's llama-server takes the place of a hand-built one."""

from typing import Any

from gpubox.api import Takeover, parse_flags

from .settings import TABLE

RENAMED = {
    **dict.fromkeys(["--draft", "--draft-n", "--draft-max"], "--spec-draft-n-max"),
    **dict.fromkeys(["--draft-min", "--draft-n-min"], "--spec-draft-n-min"),
}
LOAD_MODES = {("--mlock",): "mmap+mlock", ("--no-mmap",): "none", ("--mlock", "--no-mmap"): "mlock"}
FLASH = ("-fa", "--flash-attn")


def takeover(argv: list[str], serve: dict[str, Any], is_pinned: bool) -> Takeover:
    """Describe the takeover of a server with this command. `is_pinned` says that source.ref is the default tag."""
    given, _ = parse_flags(TABLE, argv[1:])
    if not (given["model"] or given["hub"]):
        return Takeover(serve, obstacle="it names no model, so it is a router, and gpubox runs one model in a server")
    differences = []
    slots = serve.get("slots", 1)
    if slots > 1 and (given["unified"] or "slots" not in given) and "max_context" in serve:
        differences.append(
            f"its {slots} slots share one cache of {serve['max_context']} tokens. With these settings "
            f"each has its own, which takes {slots} times the memory; serve.slots: 1 would take the same"
        )
    extra_args = as_pinned_flags(serve["extra_args"]) if is_pinned else serve["extra_args"]
    if extra_args != serve["extra_args"]:
        differences.append("some of its flags are spelt otherwise by the llama.cpp that gpubox builds")
    return Takeover({**serve, "extra_args": extra_args}, differences)


def as_pinned_flags(words: list[str]) -> list[str]:
    """Spell the flags of an older llama-server as the pinned one does."""
    loading = tuple(flag for flag in ("--mlock", "--no-mmap") if flag in words)
    flags = ["--load-mode", LOAD_MODES[loading]] if loading else []
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word in FLASH and following.startswith("-") and following != "-1":  # it was once a switch
            flags += [word, "on"]
        elif word not in loading:
            flags.append(RENAMED.get(word, word))
    return flags

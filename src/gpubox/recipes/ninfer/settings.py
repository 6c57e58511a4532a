"""NInfer's settings. Their defaults are the runbook's values."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, field
from msgspec.structs import asdict, force_setattr

from gpubox.api import (
    BuildSettings,
    Count,
    CudaSettings,
    Driver,
    GitRef,
    GitUrl,
    Invalid,
    Model,
    Recipe,
    RemotePath,
    Section,
    Serve,
    Sha256,
    Url,
    format_flags,
    text,
)

from . import flags as ninfer_flags


class Pins(NamedTuple):
    repo: str
    file: str
    revision: str
    size: int
    sha256: str
    weights: int  # MiB of GPU memory, over all cards


PRESETS = {
    "nvfp4": Pins(
        "neroued/Qwen3.8-27B-nvfp4-NInfer",
        "qwen3_8_27b_nvfp4.ninfer",
        "a107ba1b5b0609d9ca90d5ed61439f5f5cc7d64d",
        23_719_715_844,
        "74d2c57145e6ff11d1d2faa79594477f9bc903a611af1fb20218189fbbb77d82",
        20_644,
    ),
    "gsq": Pins(
        "WaveCut/Qwen3.8-27B-GSQ-RCO-IQ3_S-NInfer-v3",
        "Qwen3.8-27B-GSQ-RCO-IQ3_S-ninfer-v3.ninfer",
        "main",
        15_017_456_896,
        "29e54467ca0ddae7e9aac04439f72ad20dbf6dc8fb5e84833b41ec7de9c46750",
        11_592,
    ),
}


class Cutlass(Section, frozen=True):
    version: Annotated[str, text(r"\d[\w.]*", "a version such as 4.4.2")] = "4.4.2"
    url: Url | None = None
    sha256: Sha256 = "ef62816841b8cbcd0ed3ec45d3ab56cf67d569a0f39329b43eeeebea86f58473"
    dir: RemotePath = "~/ninfer_models"

    @property
    def address(self) -> str:
        """The tarball's URL. It is not on the runbook's codeload host, which GitHub proxies do not pass on."""
        return self.url or f"https://github.com/NVIDIA/cutlass/archive/refs/tags/v{self.version}.tar.gz"


class NinferModel(Model, frozen=True):
    dir: RemotePath = "~/ninfer_models"
    preset: Literal["nvfp4", "gsq"] | None = None

    @property
    def weights(self) -> int:
        """MiB of GPU memory, or 0 for a model that is no preset."""
        return next((pins.weights for pins in PRESETS.values() if pins.file == self.file), 0)

    def preset_for(self, profile: str) -> str:
        if self.preset:
            return self.preset
        for name, pins in PRESETS.items():
            if pins.file == self.file or pins.repo == self.repo:
                return name
        return "gsq" if profile.startswith("gsq") else "nvfp4"

    def agrees_with(self, pins: Pins, *names: str) -> bool:
        return all(getattr(self, name) in (None, getattr(pins, name)) for name in names)

    def fill_in(self, profile: str) -> None:
        """Take what was left out from the preset. Its size and hash hold only for its own file and revision."""
        preset = self.preset_for(profile)
        pins = PRESETS[preset]
        defaults: dict[str, object] = {"preset": preset, "repo": pins.repo, "file": pins.file, "revision": "main"}
        if self.agrees_with(pins, "repo", "file"):
            defaults["revision"] = pins.revision
        if self.agrees_with(pins, "repo", "file", "revision", "size", "sha256"):
            defaults |= {"size": pins.size, "sha256": pins.sha256}
        for name, value in defaults.items():
            if getattr(self, name) is None:
                force_setattr(self, name, value)


class Source(Section, frozen=True):
    url: GitUrl = "https://github.com/plus1998/NInfer-V100-Duo.git"
    ref: GitRef = "HEAD"
    dir: RemotePath = "~/NInfer-V100-Duo"


class NinferBuild(BuildSettings, frozen=True):
    jobs: Annotated[int, Meta(ge=1, le=8)] | None = None


class NinferServe(Serve, frozen=True):
    log: RemotePath = "~/ninfer_serve.log"
    devices: Annotated[list[Annotated[int, Meta(ge=0, le=63)]], Meta(min_length=1, max_length=2)] = field(
        default_factory=lambda: [0, 1]
    )
    profile: ninfer_flags.Profile = "runbook"
    max_context: Count | None = None
    unchecked_args: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.max_context is None:
            force_setattr(self, "max_context", int(ninfer_flags.PROFILES[self.profile]["--max-context"] or 0))
        if len(set(self.devices)) < len(self.devices):
            raise Invalid("serve.devices", "the engine requires distinct device ids")
        ninfer_flags.check(self.flags)
        for word in self.unchecked_args:
            if word.partition("=")[0] in ninfer_flags.FLAGS:
                raise Invalid("serve.unchecked_args", f"{word} is a known flag; put it in serve.extra_args")

    @property
    def flags(self) -> ninfer_flags.Flags:
        words = format_flags(ninfer_flags.TABLE, {**asdict(self), "tp": len(self.devices)})
        own = dict(zip(words[::2], words[1::2], strict=True))
        return ninfer_flags.combine(own, self.profile, self.extra_args)


class NinferSettings(Recipe, frozen=True):
    driver: Driver = Driver()
    cuda: CudaSettings = CudaSettings()
    cutlass: Cutlass = Cutlass()
    model: NinferModel = field(default_factory=NinferModel)
    source: Source = Source()
    build: NinferBuild = field(default_factory=NinferBuild)
    serve: NinferServe = field(default_factory=NinferServe)

    def __post_init__(self) -> None:
        self.model.fill_in(self.serve.profile)
        if not str(self.model.file).endswith(".ninfer"):
            raise Invalid("model.file", "the engine accepts only a name that ends in .ninfer")
        flags = self.serve.flags
        is_nvfp4 = self.model.file == PRESETS["nvfp4"].file
        if is_nvfp4 and flags.get("--spec") == "dflash2" and "--lm-head-draft" not in flags:
            raise Invalid("serve.extra_args", "with the NVFP4 model, --spec dflash2 requires --lm-head-draft")

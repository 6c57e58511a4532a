"""What a recipe's author imports. See docs/recipes.md."""

from gpubox.diagnosis.checks import Cards, Finding, Minimum
from gpubox.diagnosis.signatures import BAD_FLAGS_FIX, LogFormat, Rank, Signature, noise, ranked, symptom
from gpubox.engine.engine import Command, Engine, Health, Paths, Routes, Takeover
from gpubox.engine.flags import Flag, format_flags, parse_flags, to_number
from gpubox.engine.sizing import Card, Fit, Need, Serving, Sizing
from gpubox.engine.tuning import Knob, Option, Tuning, Workload
from gpubox.onhost.artifacts.cmake import Project
from gpubox.onhost.artifacts.model_info import Quant
from gpubox.onhost.artifacts.model_traits import Task, Traits
from gpubox.onhost.artifacts.venv import Pin
from gpubox.onhost.net.gguf_header import Header
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.server.engine_key import KeyStyle
from gpubox.onhost.server.spec import ExpectedValue
from gpubox.onhost.system.units import flag_value
from gpubox.recipe import Recipe
from gpubox.settings.common import Count, Invalid, Model, Port, RemotePath, Section, Serve, Sha256, Url, text
from gpubox.settings.sections import BuildSettings, CudaSettings, Driver, GitRef, GitUrl
from gpubox.settings.validation import nearest
from gpubox.step import Host, Step
from gpubox.steps.archive import Archive
from gpubox.steps.cmake import Build, Configure, Platform
from gpubox.steps.cuda import Cuda
from gpubox.steps.drivers import CorexDriver, NvidiaDriver
from gpubox.steps.file import File
from gpubox.steps.gguf import GgufSettings, HubGguf, OwnGguf, gguf_model
from gpubox.steps.git import Clone
from gpubox.steps.locked_python import LockedPackages, read_lock
from gpubox.steps.model import HubModel
from gpubox.steps.packages import Packages
from gpubox.steps.python import PythonPackages
from gpubox.steps.safetensors import HubSafetensors, OwnSafetensors, SafetensorsSettings, safetensors_model
from gpubox.steps.service import Service
from gpubox.steps.shell import Shell
from gpubox.steps.toolkit import Toolkit, ToolkitSettings
from gpubox.steps.verify import Verify

__all__ = [
    "Archive",
    "BAD_FLAGS_FIX",
    "Build",
    "BuildSettings",
    "Card",
    "Cards",
    "Clone",
    "Command",
    "Configure",
    "CorexDriver",
    "Count",
    "Cuda",
    "CudaSettings",
    "Driver",
    "Engine",
    "ExpectedValue",
    "Failure",
    "File",
    "Finding",
    "Fit",
    "Flag",
    "GgufSettings",
    "GitRef",
    "GitUrl",
    "Header",
    "Health",
    "Host",
    "HubGguf",
    "HubModel",
    "HubSafetensors",
    "Invalid",
    "KeyStyle",
    "Knob",
    "LockedPackages",
    "LogFormat",
    "Minimum",
    "Model",
    "Need",
    "NvidiaDriver",
    "Option",
    "OwnGguf",
    "OwnSafetensors",
    "Packages",
    "Paths",
    "Pin",
    "Platform",
    "Port",
    "Project",
    "PythonPackages",
    "Quant",
    "Rank",
    "Recipe",
    "RemotePath",
    "Routes",
    "SafetensorsSettings",
    "Section",
    "Serve",
    "Service",
    "Serving",
    "Sha256",
    "Shell",
    "Signature",
    "Sizing",
    "Step",
    "Takeover",
    "Task",
    "Toolkit",
    "ToolkitSettings",
    "Traits",
    "Tuning",
    "Url",
    "Verify",
    "Workload",
    "flag_value",
    "format_flags",
    "gguf_model",
    "nearest",
    "noise",
    "parse_flags",
    "ranked",
    "read_lock",
    "safetensors_model",
    "symptom",
    "text",
    "to_number",
]

"""What a recipe's author imports. See docs/recipes.md."""

from gpubox.diagnosis.checks import Cards, Finding, warning
from gpubox.diagnosis.signatures import LogFormat, Rank, Signature, noise, ranked, symptom
from gpubox.engine.engine import Command, Engine, Health, Paths, Routes
from gpubox.engine.flags import Flag
from gpubox.engine.sizing import Need, Serving, Sizing
from gpubox.engine.tuning import Knob, Tuning, Workload
from gpubox.onhost.artifacts.cmake import Project
from gpubox.onhost.artifacts.model_info import Quant
from gpubox.onhost.server.engine_key import KeyStyle
from gpubox.onhost.server.spec import ExpectedValue, Server
from gpubox.recipe import Recipe
from gpubox.remote.calls import Call, call
from gpubox.settings.common import Count, Invalid, Model, Port, RemotePath, Section, Serve, Sha256, Url, text
from gpubox.settings.sections import BuildSettings, CudaSettings, Driver, GitRef, GitUrl
from gpubox.step import Context, Host, Job, Plan, Requirements, Step
from gpubox.steps.archive import Archive
from gpubox.steps.cmake import Build, Configure
from gpubox.steps.cuda import Cuda
from gpubox.steps.drivers import CorexDriver, NvidiaDriver
from gpubox.steps.file import File
from gpubox.steps.gguf import GgufSettings, HubGguf, OwnGguf, gguf_model
from gpubox.steps.git import Clone
from gpubox.steps.model import HubModel
from gpubox.steps.packages import Packages
from gpubox.steps.python import PythonPackages
from gpubox.steps.service import Service
from gpubox.steps.shell import Shell
from gpubox.steps.toolkit import Toolkit, ToolkitSettings
from gpubox.steps.verify import Verify

__all__ = [
    "Archive",
    "Build",
    "BuildSettings",
    "Call",
    "Cards",
    "Clone",
    "Command",
    "Configure",
    "Context",
    "CorexDriver",
    "Count",
    "Cuda",
    "CudaSettings",
    "Driver",
    "Engine",
    "File",
    "Finding",
    "Flag",
    "GgufSettings",
    "GitRef",
    "GitUrl",
    "Health",
    "Host",
    "HubGguf",
    "HubModel",
    "Invalid",
    "Job",
    "KeyStyle",
    "Knob",
    "LogFormat",
    "Model",
    "Need",
    "NvidiaDriver",
    "Workload",
    "OwnGguf",
    "Packages",
    "Paths",
    "Plan",
    "Port",
    "Project",
    "ExpectedValue",
    "PythonPackages",
    "Quant",
    "Rank",
    "Recipe",
    "RemotePath",
    "Requirements",
    "Routes",
    "Section",
    "Serve",
    "Server",
    "Service",
    "Serving",
    "Sha256",
    "Shell",
    "Signature",
    "Sizing",
    "Step",
    "Toolkit",
    "ToolkitSettings",
    "Tuning",
    "Url",
    "Verify",
    "call",
    "gguf_model",
    "noise",
    "ranked",
    "symptom",
    "text",
    "warning",
]

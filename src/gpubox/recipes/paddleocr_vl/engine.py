"""How FastDeploy is started, read back and checked."""

import base64
import glob
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubox.api import (
    Command,
    CorexDriver,
    Engine,
    Flag,
    Paths,
    Routes,
    flag_value,
    format_flags,
    parse_flags,
    to_number,
)

from .settings import TABLE, OcrServe, split_flags

MODULE = "fastdeploy.entrypoints.openai.api_server"
LOGS = ["workerlog.*", "paddle/workerlog.*", "launch_worker.log", "error.log"]


def ocr_request() -> dict[str, Any]:
    """Return a request to read the digits in a small image."""
    image = base64.b64encode(Path(__file__).with_name("ocr-check.png").read_bytes()).decode()
    content = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
        {"type": "text", "text": "OCR:"},
    ]
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 32}


@dataclass
class FastDeployEngine(Engine):
    serve: OcrServe
    interpreter: str | None  # the user's own
    driver: CorexDriver

    table = TABLE
    slots_flag = "--max-num-seqs"
    key = {"flag": "--api-key", "also_variable": "FD_API_KEY"}
    routes = Routes(queued=["POST /v1/chat/completions", "POST /v1/completions"], quick=["GET /v1/models"])
    model_name_flag = Flag("model_name", "--served-model-name --model", "")
    request = ocr_request()
    expected_text = "2468"

    @property
    def program_name(self) -> str:
        return MODULE

    def shell_command(self, paths: Paths) -> Command:
        _, extra_args = split_flags(self.serve.extra_args)
        flags = [*format_flags(self.table, self.values(paths)), *extra_args]
        argv = [self.interpreter or "python", "-m", MODULE, "--model", str(self.model_path(paths)), *flags]
        return Command(argv, card_variables(self.serve, paths[self.driver.name]))

    def command(self, paths: Paths) -> Command:
        command = self.shell_command(paths)
        python = paths[self.runs.name]
        search_path = f"{posixpath.dirname(python)}:{paths[self.driver.name]}/bin:/usr/local/bin:/usr/bin:/bin"
        return Command([python, *command.argv[1:]], {"PATH": search_path, **command.environment})

    def model_in(self, argv: list[str]) -> str:
        return flag_value(argv, "--model")

    def read(self, command: Command) -> dict[str, Any]:
        known, extra_args = split_flags(command.argv[3:])
        given, _ = parse_flags(self.table, [f"{name}={value}" for name, value in known])
        serve = {setting: value for setting, value in given.items() if value != ""}
        serve["devices"] = [to_number(command.environment.get("CUDA_VISIBLE_DEVICES", "0"))]
        return {
            "serve": {**serve, "extra_args": extra_args, "environment": self.user_variables(command)},
            "model": {"dir": self.path_setting(self.usual_model_path(command.argv).parent)},
        }

    def user_variables(self, command: Command) -> dict[str, str]:
        sdk = command.environment.get("LD_PRELOAD", "").removesuffix("/lib64/libcuda.so.1")
        usual = {**sdk_variables(sdk), "SPT_NOENV": "1"}
        variables = {name: value for name, value in command.environment.items() if usual.get(name) != value}
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        if f":{sdk}/bin:" in variables.get("PATH", ""):
            del variables["PATH"]
        return variables

    def gpu_check(self, paths: Paths) -> list[str]:
        return self.driver.gpu_check(paths)

    def ports(self) -> list[int]:
        return sorted({self.serve.port, self.serve.metrics_port, self.serve.queue_port, *self.serve.cache_ports})

    def exposure(self) -> str:
        ports = " and ".join(str(port) for port in self.ports() if port != self.serve.port)
        return f"FastDeploy opens ports {ports} to everyone, with no key; its queue runs what it is sent"

    def other_logs(self) -> list[str]:
        # FastDeploy logs under its working directory: the unit's, or the home of somebody who started it by hand.
        own_folder = self.host.path(self.workdir, self.serve.environment.get("FD_LOG_DIR", "log"))
        return [f"{glob.escape(folder)}/{name}" for folder in (own_folder, self.host.path("~/log")) for name in LOGS]


def sdk_variables(sdk: str) -> dict[str, str]:
    return {
        "PADDLE_XCCL_BACKEND": "iluvatar_gpu",
        "LD_PRELOAD": f"{sdk}/lib64/libcuda.so.1",
        "LD_LIBRARY_PATH": f"{sdk}/lib64",
        "FD_SAMPLING_CLASS": "rejection",
        "DO_NOT_TRACK": "1",
    }


def card_variables(serve: OcrServe, sdk: str) -> dict[str, str]:
    """Return the variables with which Paddle finds the card, and then the user's."""
    return {**sdk_variables(sdk), "CUDA_VISIBLE_DEVICES": str(serve.devices[0]), **serve.environment}

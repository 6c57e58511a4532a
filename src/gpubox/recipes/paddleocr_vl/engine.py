"""How FastDeploy is started, recognised and proved."""

import base64
import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubox.engine import flags
from gpubox.engine.engine import Command, Engine, Paths, Routes
from gpubox.engine.flags import Flag
from gpubox.onhost.system import gpus, units
from gpubox.recipes.paddleocr_vl.settings import TABLE, OcrServe, split_flags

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
    interpreter: str | None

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

    def card_environment(self, sdk: str) -> dict[str, str]:
        return {
            "PADDLE_XCCL_BACKEND": "iluvatar_gpu",
            "LD_PRELOAD": f"{sdk}/lib64/libcuda.so.1",
            "LD_LIBRARY_PATH": f"{sdk}/lib64",
            "FD_SAMPLING_CLASS": "rejection",
            "DO_NOT_TRACK": "1",
        }

    def card_variables(self, paths: Paths) -> dict[str, str]:
        card = {**self.card_environment(paths["driver"]), "CUDA_VISIBLE_DEVICES": str(self.serve.devices[0])}
        return {**card, **self.serve.environment}

    def shell_command(self, paths: Paths) -> Command:
        words = [*flags.format_flags(self.table, self.values(paths)), *split_flags(self.serve.extra_args)[1]]
        argv = [self.interpreter or "python", "-m", MODULE, "--model", str(self.model_path(paths)), *words]
        return Command(argv, self.card_variables(paths))

    def command(self, paths: Paths) -> Command:
        command = self.shell_command(paths)
        python = paths[self.runs.name]
        path = f"{python.rpartition('/')[0]}:{paths['driver']}/bin:/usr/local/bin:/usr/bin:/bin"
        return Command([python, *command.argv[1:]], {"PATH": path, **command.environment})

    def model_in(self, argv: list[str]) -> str:
        return units.option(argv, "--model")

    def read(self, command: Command) -> dict[str, Any]:
        known, other = split_flags(command.argv[3:])
        given, _ = flags.parse_flags(self.table, [f"{name}={value}" for name, value in known])
        serve = {setting: value for setting, value in given.items() if value != ""}
        environment = dict(command.environment)
        serve["devices"] = [flags.to_number(environment.pop("CUDA_VISIBLE_DEVICES", "0"))]
        sdk = environment.get("LD_PRELOAD", "").removesuffix("/lib64/libcuda.so.1")
        usual = {**self.card_environment(sdk), "SPT_NOENV": "1"}.items()
        own = {
            name: value
            for name, value in environment.items()
            if (name, value) not in usual and (name != "PATH" or f":{sdk}/bin:" not in value)
        }
        model = self.usual_model_path(command.argv)
        return {
            "serve": {**serve, "extra_args": other, "environment": own},
            "model": {"dir": self.path_setting(model.parent)},
        }

    def gpu_check(self, paths: Paths) -> list[str]:
        return [*gpus.ixsmi(paths["driver"]), "-L"]

    def ports(self) -> list[int]:
        return sorted({self.serve.port, self.serve.metrics_port, self.serve.queue_port, *self.serve.cache_ports})

    def exposure(self) -> str:
        ports = " and ".join(str(port) for port in self.ports() if port != self.serve.port)
        return f"FastDeploy opens ports {ports} to everyone, with no key; its queue runs what it is sent"

    def other_logs(self) -> list[str]:
        # FastDeploy logs under its working directory: the unit's, or the home of somebody who started it by hand.
        own_folder = self.host.path(self.workdir, self.serve.environment.get("FD_LOG_DIR", "log"))
        return [f"{glob.escape(folder)}/{name}" for folder in (own_folder, self.host.path("~/log")) for name in LOGS]

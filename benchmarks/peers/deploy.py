"""The runbook for pyinfra. Costly checks are stamped, as gpubox stamps them."""

import json
import os
from pathlib import Path

from pyinfra import host
from pyinfra.facts.files import File
from pyinfra.facts.server import Command
from pyinfra.operations import apt, files, git, server, systemd

values = json.loads(Path(os.environ["RUNBOOK_VALUES"]).read_text())
models, clone = "/home/ocadmin/ninfer_models", "/home/ocadmin/NInfer-V100-Duo"
model, build = f"{models}/qwen3_8_27b_nvfp4.ninfer", f"{clone}/build-v100-duo"

assert "V100" in host.get_fact(Command, "nvidia-smi -L")

fresh = not host.get_fact(File, "/usr/share/keyrings/cuda-archive-keyring.gpg")
if fresh:
    apt.deb(src=values["keyring_url"], _sudo=True)
apt.packages(packages=values["packages"], update=fresh, _sudo=True)

if not host.get_fact(File, f"{models}/cutlass-extract/cutlass-4.4.2/CMakeLists.txt"):
    server.shell(
        f"mkdir -p {models}/cutlass-extract && curl -fsSL {values['cutlass_url']} | tar -xz -C {models}/cutlass-extract"
    )

if (host.get_fact(File, model) or {}).get("size") != values["model_size"]:
    files.download(src=values["model_url"], dest=model, sha256sum=values["model_sha256"])

if not host.get_fact(File, f"{clone}/.git/HEAD"):
    git.repo(src=values["source_url"], dest=clone, pull=False)

if not host.get_fact(File, f"{build}/build.ninja"):
    server.shell(f"cmake -S {clone} -B {build} -G Ninja {values['cmake_flags']}")

stale = "no work to do" not in host.get_fact(Command, f"ninja -C {build} -n ninfer ninfer-serve || echo absent")
if stale:
    server.shell(f"ninja -C {build} ninfer ninfer-serve")

unit = files.template(src=values["unit"], dest="/etc/systemd/system/ninfer.service", _sudo=True)
systemd.service("ninfer", enabled=True, restarted=stale or unit.will_change, daemon_reload=unit.will_change, _sudo=True)

server.shell(
    f"pkg-config --exists '{values['minimums']}' && "
    "curl -fs --retry 100 --retry-connrefused http://127.0.0.1:8080/health | grep -q ok"
)

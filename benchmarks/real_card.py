"""The llama-cpp or the vllm recipe on a real NVIDIA card. It needs no lab, only Ubuntu 24.04 with a card and sudo:

    .venv/bin/python -m benchmarks.real_card --host BOX --model OWNER/NAME-GGUF:QUANT [more of gpubox's flags]
    .venv/bin/python -m benchmarks.real_card --host BOX --recipe vllm --model OWNER/NAME

It serves as the instance card-check, on port 18081, beside whatever the box has. That is uninstalled at the end, and
its build and model are kept. `--host local` is the machine where it is typed.
"""

import json
import re
import subprocess
import sys
import time

from tests.lab.clients import answers, status_with_no_key

OWN = ["instance=card-check", "serve.port=18081"]
IS_VLLM = "vllm" in sys.argv
OWN += [] if IS_VLLM else ["source.dir=~/card-check"]
VERBOSE = "serve.extra_args=-lv 4"  # only then does the log say where the layers are


def gpubox(task, *args, settings=(), code=0):
    """The host's part of the JSON, and the seconds that the command took."""
    sets = [word for setting in (*OWN, *settings) for word in ("--set", setting)]
    began = time.monotonic()
    argv = [sys.executable, "-m", "gpubox", task, "--json", *sys.argv[1:], *sets, *args]
    ran = subprocess.run(argv, stdout=subprocess.PIPE)
    if ran.returncode != code:
        sys.exit(f"FAILED: {task} exited {ran.returncode}, and should exit {code}")
    return json.loads(ran.stdout)["hosts"][0], time.monotonic() - began


def check(what, holds, seen):
    print(f"{'ok    ' if holds else 'FAILED'} {what}: {seen}", flush=True)
    if not holds:
        sys.exit(1)


def memory_used():
    return sum(gpu["used"] for gpu in gpubox("status")[0]["status"]["gpus"])


def check_clients(server):
    """A box that had keys already prints none, so one is made for this check."""
    key = server.get("key") or gpubox("keys", "--add", "card-check")[0]["key"]
    try:
        for client, answer in answers(server["url"], server["model"], key).items():
            check(f"the {client} client is answered by key", "Paris" in answer, answer)
    finally:
        if "key" not in server:
            gpubox("keys", "--revoke", "card-check")
    status = status_with_no_key(server["url"], server["model"])
    check("a request with no key is refused", status == 401, f"HTTP {status}")
    gateway = gpubox("status")[0]["status"]["gateway"]
    check("the engine has no port on the host", gateway["engine_port"] is None, gateway)


def main():
    idle = memory_used()
    host, seconds = gpubox("provision")
    steps = {step["name"]: step for step in host["steps"]}
    print(*(f"{name}, {step['seconds']:.0f} s: {step['detail']}" for name, step in steps.items()), sep="\n")
    print(f"provision took {seconds:.0f} s")
    check("it answers", "Paris" in host["server"]["answer"], steps["verify"]["detail"])
    check_clients(host["server"])
    check("it holds memory on the card", (used := memory_used() - idle) > 0, f"{used} MiB")

    host, seconds = gpubox("provision")
    check("a re-run changes nothing", {step["status"] for step in host["steps"]} == {"ok"}, f"{seconds:.2f} s")
    speed = gpubox("bench")[0]["bench"]
    print("tokens/s: prompt {prompt_tokens_per_second:.0f}, decode {decode_tokens_per_second:.0f}".format(**speed))
    if not IS_VLLM:
        check_layers()


def check_layers():
    error = gpubox("provision", settings=["serve.environment.CUDA_VISIBLE_DEVICES=-1"], code=1)[0]["error"]
    said = " / ".join([*error["message"].splitlines(), *error["evidence"]])
    check("a hidden card fails the change", "no GPU is visible" in said and "is back, and answers" in said, said)

    gpubox("provision", settings=[VERBOSE])
    log = "\n".join(gpubox("logs", "--lines", "5000")[0]["lines"])
    placed = re.findall(r"offloaded (\d+)/(\d+) layers to GPU", log)
    check("every layer is on the card", placed and placed[-1][0] == placed[-1][1], placed[-1:])


def run(main, usage):
    if len(sys.argv) == 1:
        sys.exit(usage)
    try:
        main()
    finally:
        gpubox("uninstall")


if __name__ == "__main__":
    run(main, __doc__)

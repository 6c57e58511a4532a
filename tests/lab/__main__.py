"""The lab's commands, behind ./inv test, demo, lab.up and lab.down."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import images, llama
from .clients import QUESTION, answers, status_with_no_key
from .system import CACHE, CHECKOUT, install_tools, locked, obstacle, say, until

KEPT = CACHE / "up.json"
DEMOS = {
    "ninfer": ("lab", "its GPUs and its engine are stand-ins"),
    "llama-cpp": ("lab-llama", "it builds the real llama.cpp for the CPU, which takes minutes"),
}


def fetch_ahead():
    """Start on what the later tests need, since the first image keeps only one core busy."""
    with locked("tools"):
        install_tools()
    pool = ThreadPoolExecutor(2)
    for make in (llama.source, images.toolkit, images.python, llama.models, lambda: images.debian("bookworm")):
        pool.submit(make)  # a test that needs it waits for it, and tries again if it has failed


def test(*args):
    folders = ["tests"]
    if reason := obstacle():
        if os.environ.get("CI") == "true":
            sys.exit(f"lab: CI must run the end-to-end tests, but {reason}")
        say(f"leaving out tests/e2e, because {reason}")
        folders = ["tests/unit"]
    elif not args:
        fetch_ahead()
    pytest = [sys.executable, "-m", "pytest", "-q", "-n", "4", "--dist", "worksteal"]
    sys.exit(subprocess.run([*pytest, *folders, *args]).returncode)


def new_lab():
    if reason := obstacle():
        sys.exit(f"lab: cannot boot a guest, because {reason}")
    from .lab import Lab

    return Lab()


def demo(recipe):
    if recipe not in DEMOS:
        sys.exit(f"lab: the demo is for {' or '.join(DEMOS)}, not {recipe}")
    host, what = DEMOS[recipe]
    with new_lab() as lab:
        if recipe == "llama-cpp":
            lab.world.add_llama()
        guest = lab.guest()
        inventory = lab.inventory(lab.folder, lab=guest)
        say(f"a bare guest is up at {guest.address}; {what}")
        command = ["./inv", "provision", "--host", host, "--inventory", str(inventory)]
        print("$", *command, flush=True)
        with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as run:
            said = ""
            for line in run.stdout:
                print(line, end="", flush=True)
                said += line
        if run.returncode:
            sys.exit(run.returncode)
        url, key, model = (re.search(rf"(?m)^{label} +(\S+)", said)[1] for label in ("Base URL", "API key", "Model"))
        print(f"\nyou:              {QUESTION}")
        for client, answer in answers(url, model, key).items():
            print(f"{client + ' client:':17} {answer}")
        status = status_with_no_key(url, model)
        print(f"with no key:      HTTP {status}")
        sys.exit(status != 401)


def keep():
    """The process that lab.up leaves behind."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with new_lab() as lab:
        lab.prepare()
        inventory = lab.inventory(lab.folder, lab=lab.guest())
        KEPT.write_text(json.dumps({"pid": os.getpid(), "name": lab.name, "inventory": str(inventory)}))
        signal.pause()


def keeper():
    """The record of the lab that is up, and whether its process lives."""
    record = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    command = Path(f"/proc/{record.get('pid')}/cmdline")
    return record, command.exists() and b"tests.lab\0keep" in command.read_bytes()


def up():
    if not keeper()[1]:
        down()
        with new_lab() as lab:  # in the foreground first, so that what it installs and builds is seen
            lab.prepare()
        with open(CACHE / "up.log", "w") as log:
            argv = [sys.executable, "-m", "tests.lab", "keep"]
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        until(lambda: keeper()[1] or process.poll() is not None, 300, "the lab")
        if process.poll() is not None:
            sys.exit((CACHE / "up.log").read_text())
    say(f"try: ./inv provision --host lab --inventory {keeper()[0]['inventory']}")
    print(keeper()[0]["inventory"])


def down():
    record, alive = keeper()
    if alive:
        os.kill(record["pid"], signal.SIGTERM)
        until(lambda: not keeper()[1], what="the lab to end")
    elif record:
        from .lab import remove

        remove(record["name"])
    KEPT.unlink(missing_ok=True)


if __name__ == "__main__":
    {"test": test, "demo": demo, "keep": keep, "up": up, "down": down}[sys.argv[1]](*sys.argv[2:])

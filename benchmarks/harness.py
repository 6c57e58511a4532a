"""Timing whole processes in turns, on lab guests, and printing a row."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from tests import released
from tests.cli import environment
from tests.e2e import snapshots
from tests.e2e.box import Box
from tests.lab import packages
from tests.lab.system import CHECKOUT, cached, sh


class Cost(NamedTuple):
    seconds: float
    cpu: float  # of the process and its children


def timed(argv):
    env = environment()
    with tempfile.TemporaryFile("w+") as said:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=said, stderr=said, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        said.seek(0)
        assert status == 0, said.read()
    return Cost(seconds, usage.ru_utime + usage.ru_stime)


def peak_memory(argv):
    """In MB. A child's peak starts at its parent's size, so a small process stands between."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    ran = subprocess.run([sys.executable, "-S", "-c", script, *map(str, argv)], env=environment(), capture_output=True)
    assert not ran.returncode, ran.stderr
    return int(ran.stdout) * 1024 / 1e6


def race(rounds, warm_up=1, before=lambda: None, **commands):
    """Median seconds of each command, run in turn."""
    times = {name: [] for name in commands}
    for _ in range(warm_up + rounds):
        for name, argv in commands.items():
            before()
            time.sleep(0.2)  # for sshd to clear up after the last one
            times[name].append(timed(argv).seconds)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def verdict(is_met):
    return "yes" if is_met else "NO"


def row(work, ours, other, theirs, at_least=None, at_most=None):
    """With `at_most` the ratio is our time over theirs. Otherwise it is how many times as fast we are."""
    ratio, goal = theirs / ours, ["", ""]
    if at_least:
        goal = [f"≥ {at_least:g}", verdict(ratio >= at_least)]
    if at_most:
        ratio = ours / theirs
        goal = [f"≤ {at_most:g}", verdict(ratio <= at_most)]
    line(work, f"{ours:.3g} s", f"{other} {theirs:.3g} s", f"{ratio:.2f}", *goal)


@contextlib.contextmanager
def guests(lab, count=1, over=None):
    boxes = []
    try:
        for _ in range(count):
            guest = lab.guest(over=snapshots.provisioned(lab) if over is None else over)
            boxes.append(Box(guest, guest.folder / "controller"))
        yield boxes
    finally:
        for box in boxes:
            box.guest.destroy()
        lab.world.reset()


@contextlib.contextmanager
def delayed(box):
    """A loopback port that reaches the guest's sshd with a 50 ms round trip."""
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.relay", box.guest.address], stdout=subprocess.PIPE
    ) as relay:
        try:
            yield int(relay.stdout.readline())
        finally:
            relay.terminate()


@functools.cache
def this_release():
    """A copy of this checkout as a user has it, without the development tools in its environment."""
    parts = [
        CHECKOUT / name for name in ("src", "templates", "inv", "tasks.py", "pyproject.toml", "README.md", "LICENSE")
    ]

    def make(folder):
        sh("cp", "-a", *parts, folder)
        sh(folder / "inv", "--version")

    return cached("checkout", parts, make)


def last_release():
    def make(folder):
        released.unpack(folder, commit=released.SECOND)
        sh(folder / "inv", "--version")

    return cached("released-checkout", [released.SECOND], make)


def gpubox(box, *args, host="lab", port=None, checkout=None):
    far = ["--set", "ssh.address=127.0.0.1", "--set", f"ssh.port={port}"] if port else []
    where = ["--host", host, "--inventory", box.inventory, *far]
    return ["env", f"GPUBOX_CACHE={box.folder}/cache", (checkout or this_release()) / "inv", *args, *where]


def openssh(program, box, *args):
    known = f"-oUserKnownHostsFile={box.folder / 'known_hosts'}"
    return [
        program,
        "-i",
        packages.keys() / "id_ed25519",
        known,
        "-oStrictHostKeyChecking=accept-new",
        "-oUser=ocadmin",
        *args,
    ]

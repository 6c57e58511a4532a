"""The unchanged run, on one host and on a rack."""

import contextlib
import re
import statistics
import subprocess

import yaml

from benchmarks import peers
from benchmarks.harness import (
    delayed,
    gpubox,
    guests,
    last_release,
    line,
    openssh,
    peak_memory,
    race,
    row,
    timed,
    verdict,
)
from tests.e2e.box import rack as racked
from tests.lab.system import until

ROUNDS = 21


def for_the_runbook(box):
    """Without the entries that the lab adds for the other recipes."""
    inventory = yaml.safe_load(box.inventory.read_text())
    inventory["hosts"] = {name: entry for name, entry in inventory["hosts"].items() if "recipe" not in entry}
    box.inventory.write_text(yaml.safe_dump(inventory))
    return box


@contextlib.contextmanager
def control_master(box):
    """The flags with which gpubox uses a connection that is already open."""
    config, socket = box.folder / "ssh_config", box.folder / "master"
    config.write_text(f"ControlPath {socket}\n")
    with subprocess.Popen(openssh("ssh", box, "-F", config, "-MN", box.guest.address)) as master:
        try:
            until(socket.exists)
            yield ["--set", "ssh.client=openssh", "--set", f"ssh.config_file={config}"]
        finally:
            master.terminate()


def rerun(lab):
    with guests(lab) as [box], guests(lab, over=()) as [old], delayed(box) as port:
        ours, here = gpubox(for_the_runbook(box), "provision"), [box.guest.address]
        timed(earlier := gpubox(for_the_runbook(old), "provision", checkout=last_release()))
        invocations = [each.chat() and each.show("InvocationID") for each in (box, old)]
        with control_master(box) as shared:
            took = race(
                ROUNDS,
                gpubox=ours,
                earlier=earlier,
                ssh=openssh("ssh", box, *here, "true"),
                shared=[*ours, *shared],
                pyinfra=peers.pyinfra(box, here),
            )
        row("Unchanged run", took["gpubox"], "gpubox 0.2.0", took["earlier"], at_most=1.3)
        row("Unchanged run", took["gpubox"], "`ssh BOX true`", took["ssh"], at_most=1.7)
        row("Unchanged run", took["gpubox"], "pyinfra", took["pyinfra"], 3)
        row("The same over an open ControlMaster", took["shared"], "pyinfra", took["pyinfra"], 5)
        took = race(ROUNDS, gpubox=ours, Ansible=peers.ansible(box, here))
        row("Unchanged run", took["gpubox"], "Ansible", took["Ansible"], 15)
        took = race(5, gpubox=gpubox(box, "provision", port=port), pyinfra=peers.pyinfra(box, ["127.0.0.1"], port))
        row("The same at a 50 ms round trip", took["gpubox"], "pyinfra", took["pyinfra"], 4)
        assert [each.show("InvocationID") for each in (box, old)] == invocations, "somebody found something to change"


def cpu_of(boxes):
    """The seconds of CPU that these guests have used so far."""
    counts = (re.match(r"usage_usec (\d+)", (box.guest.cgroup / "cpu.stat").read_text()) for box in boxes)
    return sum(int(count[1]) for count in counts) / 1e6


def cpu_for_each(boxes, **commands):
    """For each command, the median seconds of CPU that one host costs the controller, and costs itself."""
    costs = {name: [] for name in commands}
    for _ in range(6):
        for name, argv in commands.items():
            before = cpu_of(boxes)
            costs[name].append((timed(argv).cpu, cpu_of(boxes) - before))
    sides = {name: zip(*rounds[1:], strict=True) for name, rounds in costs.items()}
    return {name: [statistics.median(side) / len(boxes) for side in both] for name, both in sides.items()}


def rack(lab):
    with guests(lab, 30) as boxes:
        box, ten = for_the_runbook(racked(*boxes)), boxes[:10]
        first = {count: gpubox(box, "provision", host=",".join(f"h{n}" for n in range(count))) for count in (3, 10, 30)}
        memory = max(peak_memory(first[30]) for _ in range(2))
        cpu = cpu_for_each(ten, gpubox=first[10], pyinfra=peers.pyinfra(box, [each.guest.address for each in ten]))
        for side, ours, theirs in zip(("the controller", "the host"), cpu["gpubox"], cpu["pyinfra"], strict=True):
            row(f"CPU of {side}, for each of 10 hosts", ours, "pyinfra", theirs)
        took = race(3, many=first[30], few=first[3])
        row("30 hosts against 3", took["many"], "3 hosts", took["few"], at_most=10)
        line("Controller's memory, 30 hosts", f"{memory:.0f} MB", "", "", "< 300 MB", verdict(memory < 300))

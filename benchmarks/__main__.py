"""Each comparison takes turns on the same guests, and prints the ratio of medians."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import gateway, peers
from tests.cli import GPUBOX, environment
from tests.e2e import snapshots
from tests.e2e.box import MODEL_PATH, Box, compiled, inside_the_lab
from tests.e2e.box import rack as racked
from tests.lab import packages
from tests.lab.__main__ import new_lab
from tests.lab.content import MIB
from tests.lab.world import CDN, REVISION


def timed(argv):
    """The seconds that the whole process takes, and its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as said:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=said, stderr=said, env=environment()
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        said.seek(0)
        assert status == 0, said.read()
    return seconds, usage.ru_maxrss * 1024 / 1e6


def race(rounds, warm_up=True, before=bool, **commands):
    """Median seconds of each command, run in turn."""
    times = {name: [] for name in commands}
    for _ in range(rounds + warm_up):
        for name, argv in commands.items():
            before()
            times[name].append(timed(argv)[0])
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def verdict(is_met):
    return "yes" if is_met else "NO"


def row(work, ours, other, theirs, goal, ratio=None, at_most=False):
    ratio = ratio or theirs / ours
    met = ratio <= goal if at_most else ratio >= goal
    cells = [
        work,
        f"{ours:.2f} s",
        f"{other} {theirs:.2f} s",
        f"{ratio:.2f}",
        f"{'≤' if at_most else '≥'} {goal:g}",
        verdict(met),
    ]
    print("|", " | ".join(cells), "|", flush=True)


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


def gpubox(box, *args, host="lab", port=None):
    far = ["--set", "ssh.address=127.0.0.1", "--set", f"ssh.port={port}"] if port else []
    return [
        "env",
        f"GPUBOX_CACHE={box.folder}/cache",
        GPUBOX,
        *args,
        "--host",
        host,
        "--inventory",
        box.inventory,
        *far,
    ]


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


def rerun(lab):
    with guests(lab) as [box], delayed(box) as port:
        here, invocation = [box.guest.address], box.chat() and box.show("InvocationID")
        took = race(
            5, gpubox=gpubox(box, "provision"), pyinfra=peers.pyinfra(box, here), Ansible=peers.ansible(box, here)
        )
        row("Unchanged re-run", took["gpubox"], "pyinfra", took["pyinfra"], 3)
        row("Unchanged re-run", took["gpubox"], "Ansible", took["Ansible"], 15)
        took = race(5, gpubox=gpubox(box, "provision", port=port), pyinfra=peers.pyinfra(box, ["127.0.0.1"], port))
        row("The same at a 50 ms round trip", took["gpubox"], "pyinfra", took["pyinfra"], 4)
        assert box.show("InvocationID") == invocation, "somebody found something to change"


def rack(lab):
    with guests(lab, 30) as boxes:
        box = racked(*boxes)
        first = {count: gpubox(box, "provision", host=",".join(f"h{n}" for n in range(count))) for count in (3, 10, 30)}
        memory = max(timed(first[30])[1] for _ in range(2))
        took = race(5, gpubox=first[10], pyinfra=peers.pyinfra(box, [each.guest.address for each in boxes[:10]]))
        row("The same on 10 hosts", took["gpubox"], "pyinfra", took["pyinfra"], 3)
        took = race(3, many=first[30], few=first[3])
        row("30 hosts against 3", took["many"], "3 hosts", took["few"], 10, took["many"] / took["few"], at_most=True)
        print(f"| Controller's memory, 30 hosts | {memory:.0f} MB | | | < 300 MB | {verdict(memory < 300)} |")


def download(lab):
    curl = f"curl -C - -sL -o {MODEL_PATH} {peers.MODEL_URL}"
    for work, size, rate, other, command, goal in [
        ("Model, each connection throttled", 256 * MIB, 4 * MIB, "curl", curl, 3.5),
        ("Model, fast server, verified", 4096 * MIB, 0, "curl, sha256sum", f"{curl} && sha256sum {MODEL_PATH}", 1),
    ]:
        with guests(lab) as [box]:
            lab.world.resize(size)
            lab.world.misbehave(CDN, rate=rate)
            lab.inventory(box.folder, lab=box.guest)
            box.inv("stop")
            theirs = openssh("ssh", box, box.guest.address, command)
            took = race(
                3,
                False,
                lambda box=box: box.run(f"rm -f {MODEL_PATH}; sync"),
                gpubox=gpubox(box, "model"),
                other=theirs,
            )
            row(work, took["gpubox"], other, took["other"], goal)


def first_run(lab):
    """The critical path comes from the runbook's own commands: all of them but the shorter of download and build."""
    rate, ours, theirs, paths = MIB // 4, [], [], []
    for _ in range(3):
        for tool in ("gpubox", "runbook"):
            with guests(lab, over=()) as [box]:
                box.run("echo 6 > /etc/lab/edge-seconds")
                if tool == "gpubox":
                    lab.world.misbehave(CDN, rate=rate)
                    ours.append(timed(gpubox(box, "provision", "--set", "build.jobs=2"))[0])
                    continue
                lab.world.misbehave(CDN, rate=4 * rate)  # the same bandwidth, on curl's one connection
                script = f"PS4='@$EPOCHREALTIME '; REVISION={REVISION} JOBS=2; exec 2>&1; set -x\n"
                script += f"{snapshots.RUNBOOK.read_text()}\n: end"
                trace = [
                    (float(at), text) for at, text in re.findall(r"(?m)^@([\d.]+) (.*)", box.run(script, "ocadmin"))
                ]
                start, clone, unit = (
                    next(at for at, text in trace if word in text) for word in ("curl -C", "git clone", "tee")
                )
                theirs.append(trace[-1][0] - trace[0][0])
                paths.append(theirs[-1] - min(clone - start, unit - clone))
    ours, theirs, path = map(statistics.median, (ours, theirs, paths))
    row("A whole first run", ours, "critical path", path, 1.15, ours / path, at_most=True)
    print(f"| The same | {ours:.2f} s | runbook in sequence {theirs:.2f} s | {theirs / ours:.2f} | | |")


def via(lab):
    with guests(lab) as [box], delayed(box) as port:
        lab.world.resize(512 * MIB)
        lab.inventory(box.folder, lab=box.guest)
        box.inv("stop")
        cached = box.folder / "cache/files" / lab.world.model.sha256
        cached.parent.mkdir(parents=True)
        cached.write_bytes(lab.world.model.read())
        scp = openssh("scp", box, "-P", port, cached, f"127.0.0.1:{MODEL_PATH}")
        ours = gpubox(box, "model", "--via", "controller", port=port)
        took = race(3, False, lambda: box.run(f"rm -f {MODEL_PATH}; sync"), gpubox=ours, scp=scp)
        row("`--via controller` at 50 ms", took["gpubox"], "scp", took["scp"], 0.8)


def shared(lab):
    """The guests have their packages and toolkit, so that the time is that of the model and of what follows it."""
    took, sent, builds = {}, 0, 0
    for count in (1, 10):
        with guests(lab, count, snapshots.with_toolkit(lab)) as boxes:
            lab.world.resize(512 * MIB)
            lab.world.misbehave(CDN, uplink=8 * MIB)
            argv = gpubox(racked(*boxes), "provision", "--from", "model", "--via", "peers", host="rack")
            took[count] = timed(argv)[0]
            sent, builds = lab.world.sent() / lab.world.model.size, sum(map(compiled, boxes))
    row("10 hosts `--via peers` against 1", took[10], "1 host", took[1], 1.5, took[10] / took[1], at_most=True)
    print(f"| The model's bytes from outside | | its size | {sent:.3f} | ≤ 1.1 | {verdict(sent <= 1.1)} |")
    print(f"| Builds | {builds} | | | 1 | {verdict(builds == 1)} |")


def offline(lab):
    """The second guest and its controller could reach the lab's servers."""
    with guests(lab, 2, ()) as boxes:
        box, sent = racked(*boxes), []
        for host, flag in (("h0", "--via=controller-only"), ("h1", "--offline")):
            lab.world.requests.clear()
            box.inv("provision", flag, host=host, program=inside_the_lab(box))
            sent.append(lab.world.sent(""))
        first, met = f"the first box {sent[0] / 1e6:.0f} MB", verdict(not lab.world.requests)
    print(f"| Bytes from outside, `--offline` | {sent[1]} | {first} | | 0 | {met} |")


PARTS = {
    "rerun": rerun,
    "rack": rack,
    "download": download,
    "first-run": first_run,
    "via": via,
    "peers": shared,
    "offline": offline,
    "gateway": gateway.compare,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are: {', '.join(PARTS)}")
    with new_lab() as lab:
        print("| Work | gpubox | Against | Ratio | Goal | Met |\n|---|---|---|---|---|---|")
        for name in sys.argv[1:] or PARTS:
            PARTS[name](lab)

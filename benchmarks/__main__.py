"""Each comparison takes turns on the same guests, and prints the ratio of medians."""

import re
import statistics
import sys

from benchmarks import gateway, peers, pool
from benchmarks.harness import delayed, gpubox, guests, line, openssh, race, row, timed, verdict
from benchmarks.rerun import rack, rerun
from tests.e2e import snapshots
from tests.e2e.box import MODEL_PATH, compiled, inside_the_lab
from tests.e2e.box import rack as racked
from tests.lab.__main__ import new_lab
from tests.lab.content import MIB
from tests.lab.world import CDN, REVISION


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
                0,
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
                    ours.append(
                        timed(gpubox(box, "provision", "--set", "build.jobs=2", "--set", "serve.auth=none")).seconds
                    )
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
    row("A whole first run", ours, "critical path", path, at_most=1.15)
    row("The same", ours, "runbook in sequence", theirs)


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
        took = race(3, 0, lambda: box.run(f"rm -f {MODEL_PATH}; sync"), gpubox=ours, scp=scp)
        row("`--via controller` at 50 ms", took["gpubox"], "scp", took["scp"], 0.8)


def shared(lab):
    """The guests have their packages and toolkit, so that the time is that of the model and of what follows it."""
    took, sent, builds = {}, 0, 0
    for count in (1, 10):
        with guests(lab, count, snapshots.with_toolkit(lab)) as boxes:
            lab.world.resize(512 * MIB)
            lab.world.misbehave(CDN, uplink=8 * MIB)
            argv = gpubox(racked(*boxes), "provision", "--from", "model", "--via", "peers", host="rack")
            took[count] = timed(argv).seconds
            sent, builds = lab.world.sent() / lab.world.model.size, sum(map(compiled, boxes))
    row("10 hosts `--via peers` against 1", took[10], "1 host", took[1], at_most=1.5)
    line("The model's bytes from outside", "", "its size", f"{sent:.3f}", "≤ 1.1", verdict(sent <= 1.1))
    line("Builds", builds, "", "", 1, verdict(builds == 1))


def offline(lab):
    """The second guest and its controller could reach the lab's servers."""
    with guests(lab, 2, ()) as boxes:
        box, sent = racked(*boxes), []
        for host, flag in (("h0", "--via=controller-only"), ("h1", "--offline")):
            lab.world.requests.clear()
            box.inv("provision", flag, host=host, program=inside_the_lab(box))
            sent.append(lab.world.sent(""))
        first, met = f"the first box {sent[0] / 1e6:.0f} MB", verdict(not lab.world.requests)
    line("Bytes from outside, `--offline`", sent[1], first, "", 0, met)


PARTS = {
    "rerun": rerun,
    "rack": rack,
    "download": download,
    "first-run": first_run,
    "via": via,
    "peers": shared,
    "offline": offline,
    "gateway": gateway.compare,
    "pool": pool.compare,
    "pool-scale": pool.scale,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are: {', '.join(PARTS)}")
    with new_lab() as lab:
        print("| Work | gpubox | Against | Ratio | Goal | Met |\n|---|---|---|---|---|---|")
        for name in sys.argv[1:] or PARTS:
            PARTS[name](lab)

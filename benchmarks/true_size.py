"""Fetch a file of the real model's size with a cut in the middle, and print peak memory at both ends.

Run it as .venv/bin/python -m benchmarks.true_size. It needs 24 GB of free disk.
"""

import concurrent.futures
import re
import time

from benchmarks.harness import gpubox, guests, peak_memory
from gpubox.recipes.ninfer.settings import PRESETS
from tests.lab.__main__ import new_lab
from tests.lab.world import CDN

SIZE = PRESETS["nvfp4"].size
MEMORY = (
    "for p in $(grep -l gpubox-ninfer-model /proc/[0-9]*/cgroup); do grep -h VmRSS ${p%cgroup}status; done; sleep 0.5"
)

with new_lab() as lab, guests(lab, over=()) as [box], concurrent.futures.ThreadPoolExecutor() as pool:
    lab.world.resize(SIZE)
    lab.inventory(box.folder, lab=box.guest)
    argv, began = gpubox(box, "model"), time.monotonic()
    run, job, cut = pool.submit(peak_memory, argv), 0, None
    while not run.done():
        job = max(job, sum(map(int, re.findall(r"(\d+) kB", box.run(MEMORY, check=False)))))
        if not cut and lab.world.sent() > SIZE / 2:
            cut = lab.world.misbehave(CDN, cut=10_000_000, times=4)
            box.guest.cut_power()
            box.guest.boot()
    controller, seconds = run.result(), time.monotonic() - began
    assert cut.hits == 4 and box.sha256() == lab.world.model.sha256
    print(f"{SIZE} bytes verified in {seconds:.0f} s; the server sent {lab.world.sent() / SIZE:.4f} times that")
    print(f"peak memory: controller {controller:.0f} MB, the job with its curl processes {job * 1024 / 1e6:.0f} MB")

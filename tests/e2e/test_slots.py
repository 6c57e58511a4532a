"""llama.cpp's slots on a card. The card is a stand-in, and the real llama.cpp serves from the CPU behind it."""

import json
import re

from tests.e2e import snapshots
from tests.e2e.box import HOME, as_flags
from tests.e2e.test_archives import packed
from tests.e2e.test_fit import card
from tests.lab import llama
from tests.lab.system import HERE

BUILT = f"{HOME}/llama.cpp/build-gpubox/bin/llama-server"


def test_slots_are_chosen_once_and_kept_and_a_further_model_says_which_to_give_up(lab, boot, world):
    box = boot(over=snapshots.llama_built(lab))
    box.run(f"gcc -DREAL='\"{BUILT}\"' -x c - -o /llama-server", input=(HERE / "standins/on_a_card.c").read_text())
    archive = packed(world, {"llama-server": box.guest.folder / "upper/llama-server"})
    first = ["--instance", "llama-cpp"]

    def serving():
        flags = box.direct("status", "--json", *first).host["status"]["flags"]
        return int(flags[flags.index("--parallel") + 1]), "--ubatch-size" in flags

    box.run(card(1220))
    settings = {"build.archives": json.dumps([archive]), "serve.max_context": 2048}
    (row, *_) = box.direct("fit", "--json", "--model", f"{llama.REPO}:Q4_0", *as_flags(settings)).host["fit"]
    ran = box.direct("provision", "--json", "--model", f"{llama.REPO}:Q4_0", *as_flags(settings))
    assert row["slots"] == 7 and serving() == (7, False) and "serve.slots 7" in ran.host["steps"][-1]["detail"]

    box.run(card(16384))
    assert box.direct("provision", "--json").busy == []
    box.direct("provision", "--set", "serve.extra_args=--threads 1")
    assert serving() == (7, False)

    box.run(card(1220))
    assert "serve.slots: 7 -> 3" in box.direct("provision", "--set", "serve.max_context=4096").text

    box.run(card(16384))
    box.direct("provision", "--model", f"{llama.REPO}:Q4_K_M", "--set", "serve.max_context=2048")
    assert serving() == (8, True) and box.direct("provision", "--json").busy == []

    box.direct("provision", "--set", "serve.slots=1")
    box.direct("provision", "--unset", "serve.slots")
    assert serving() == (8, True)

    box.put("/etc/lab/gpu-users", f"{box.show('MainPID', 'llama-cpp')}, llama-server, 1400\n")
    box.run(card(2400, 1400))
    further = ["provision", "--dry-run", "--add", "--model", f"{llama.REPO}:Q4_0"]
    fix = box.direct(*further, "--json", code=3).host["error"]["fix"]
    way = re.search(r"llama-cpp went from serve.slots=8 to (\d): provision that with (.*)", fix)
    box.direct("provision", *way[2].split())
    assert serving() == (int(way[1]), True)
    left = 1400 - 45 * (8 - int(way[1]))  # a slot's cache is 45 MiB
    box.put("/etc/lab/gpu-users", f"{box.show('MainPID', 'llama-cpp')}, llama-server, {left}\n")
    for used, code in [(left, 0), (left + 45, 3)]:
        box.run(card(2400, used))
        box.direct(*further, code=code)

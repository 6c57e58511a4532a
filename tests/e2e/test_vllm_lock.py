"""vLLM's environment from a lock, over a bad network and by each way of delivery. The wheels are stand-ins."""

import pytest

from tests.e2e.box import HOME, as_flags, cut_off, inside_the_lab, rack
from tests.e2e.test_preflight import cards
from tests.e2e.test_vllm import CHAT, RTX_3090, flag, stand_in_settings
from tests.lab import vllm
from tests.lab.content import MIB

RECIPE = """
from pathlib import Path

from gpubox.recipes.vllm import Vllm


class Locked(Vllm):
    def lock(self):
        return Path(__file__).with_name(f"{self.vllm.version}.lock")
"""
NEXT = "0.0.2"
KERNELS = "lab_kernels-1.0"


@pytest.fixture
def flags(world, tmp_path):
    """Those of a recipe that has locks for two versions of the stand-in."""
    settings = stand_in_settings(world)
    for version in (vllm.STAND_IN, NEXT):
        world.wheels["vllm"] |= (wheels := vllm.stand_in_wheels(version))
        (tmp_path / f"{version}.lock").write_text(vllm.lock_of(wheels))
    (tmp_path / "locked.py").write_text(RECIPE)
    world.publish(CHAT, vllm.repository(vllm.SMALL))
    return ["--recipe", tmp_path / "locked.py", "--model", CHAT, *as_flags(settings)]


def test_it_resumes_and_a_version_is_changed_rolled_back_tuned_and_pruned(bare, world, flags):
    def environments():
        return bare.run(f"ls {HOME}/vllm-server/environments").split()

    bare.run(cards(RTX_3090))
    recipe = flags[:2]
    world.misbehave(KERNELS, corrupt=True)
    assert "has the wrong hash" in bare.direct("provision", *flags, "--only", "python,packages", code=1).err
    world.behave()
    world.requests.clear()
    cuts = world.misbehave(KERNELS, cut=MIB // 2)
    bare.direct("provision", *flags)
    assert cuts.hits > 1 and world.sent(KERNELS) < 4 * MIB and not world.seen("/vllm-0.0.1")
    python = flag(bare, "-m", before=True)

    world.requests.clear()
    bare.direct("provision", *recipe, "--set", f"vllm.version={NEXT}")
    assert flag(bare, "-m", before=True) != python and not world.seen(KERNELS)
    assert len(environments()) == 2
    world.requests.clear()
    bare.direct("rollback")
    assert flag(bare, "-m", before=True) == python and not world.requests

    load = "--clients 2 --prompt-tokens 64 --output-tokens 16 --minutes 10".split()
    best = bare.direct("tune", "--json", "--yes", *recipe, *load).host["tune"]["best"]
    assert best["serve"]["extra_args"][:4] == "--max-num-batched-tokens 512 -cc.cudagraph_mode FULL".split()

    usual_share = flag(bare, "--gpu-memory-utilization")
    bare.direct("provision", *recipe, "--set", "serve.slots=2")
    assert float(flag(bare, "--gpu-memory-utilization")) < 0.1 < float(usual_share)
    bare.direct("provision", *recipe, "--unset", "serve.slots")
    assert (flag(bare, "--max-num-seqs"), flag(bare, "--gpu-memory-utilization")) == ("256", usual_share)

    bare.direct("provision", *recipe, "--set", "serve.keep_releases=1")
    bare.direct("prune", "--yes", *recipe)
    assert len(environments()) == 1 and bare.direct("provision", "--json", *recipe).busy == []
    bare.direct("uninstall", "--purge", "--yes", *recipe)
    assert bare.run(f"find {HOME}/vllm-server {HOME}/models -type f", check=False) == ""


def test_by_the_controller_from_its_cache_alone_and_from_a_peer(boot, code, world, flags):
    first, second = boot(files=code), boot(files=code)
    first.run("apt-get update; apt-get install -y busybox")  # by which it will serve its peer
    cut_off(first)
    only = [*flags, "--only", "model,python,packages"]
    lacking = first.inv("provision", *only, "--offline", code=3).host["error"]["evidence"]
    assert "packages: 2 of 2 wheels, such as vllm-0.0.1-py310-none-any.whl" in lacking
    first.inv("provision", *only, "--via", "controller-only", program=inside_the_lab(first))
    assert first.inv("prune", "--cache", "--yes", *flags).json["pruned"] == []

    world.requests.clear()
    first.run(f"rm -r {HOME}/vllm-server {HOME}/models")
    assert first.inv("provision", *only, "--offline").busy == ["model", "python", "packages"] and not world.requests
    ran = rack(second, first).inv("provision", *only, "--via", "peers", host="rack")
    assert second.run(f"ls {HOME}/vllm-server/environments/*/lib/*/site-packages/lab_kernels") == "kernels.so"
    assert not world.seen("wheels.test"), ran.err

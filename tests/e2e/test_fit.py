"""fit, and provision's check. The cards are stand-ins, and the headers have real models' shapes."""

import json
import math
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.cli import REAL, gpubox
from tests.e2e.box import HOME, as_flags, inside_the_lab
from tests.e2e.test_preflight import NO_DRIVER, cards
from tests.lab import llama, shapes
from tests.lab.content import MIB, Blob, Bytes
from tests.lab.hollow import Hollow, hollow, in_shards
from tests.lab.world import CDN

REPO = "lab/Llama-8B-GGUF"
QUANTS = "Q4_0 Q5_0 Q8_0 F16".split()


def card(memory, used=0):
    return cards(f"0x10de,0x1db1,Tesla V100-SXM2,{memory},{used},7.0\n")


@pytest.fixture
def hub(world):
    world.publish(REPO, {f"m-{quant}.gguf": hollow("llama_8b", quant) for quant in QUANTS})
    return world


def on_paper(world, model, *args, gpus="1x8", code=0, settings=None):
    settings = {"model.endpoints": f"http://{world.address}", **(settings or {})}
    return gpubox("fit", "--model", model, "--gpus", gpus, *as_flags(settings), *args, code=code, forked=not REAL)


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_weights_and_cache_agree_with_llama_fit_params(world, tmp_path, shape):
    world.publish("a/b", {"m-Q4_0.gguf": (file := hollow(shape))})
    _, tensors = shapes.SHAPES[shape]()
    shapes.write(tmp_path / "m.gguf", file.header, file.size)
    for context, slots, kind, more in [(8192, 1, "f16", ""), (20000, 3, "q8_0", "-ub 2048"), (700, 4, "q4_0", "")]:
        settings = {"max_context": context, "slots": slots, "cache_type": kind}
        settings = {f"serve.{key}": value for key, value in settings.items()} | {"serve.extra_args": more or "[]"}
        (ours,) = on_paper(world, "a/b", "--json", settings=settings).json["fit"]
        flags = f"-m m.gguf -fitp on -c {context * slots} -np {slots} -ctk {kind} -ctv {kind} -fa on --no-repack {more}"
        argv = [llama.older() / "bin/llama-fit-params", *flags.split()]
        theirs = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
        assert ours["cache"] == pytest.approx(int(theirs[2]), rel=0.02, abs=1)
        # It is a CPU build, so it has the input embedding too. Only for gemma3 does the output share that one.
        in_ram = 0 if shape == "gemma3_27b" else math.prod(tensors["token_embd.weight"]) * 18 / 32 / MIB
        assert ours["weights"] + in_ram == pytest.approx(int(theirs[1]), rel=0.001)


def test_twenty_quants_cost_one_header_and_the_command_names_the_largest_that_fits(world):
    keys, tensors = shapes.llama_8b()
    read = Hollow(*shapes.header(keys | {"tokenizer.ggml.merges": ["x" * 50] * 230_000}, tensors))
    others = {f"m-Q{number}_X.gguf": Hollow(b"", read.size * number // 8) for number in range(9, 28)}
    world.publish("a/b", {"m-Q4_K_M.gguf": read, **others, "mmproj-F16.gguf": Hollow(b"", 800 * MIB)})
    rows = on_paper(world, "a/b", "--json").json["fit"]
    assert 15 * MIB < len(read.header) < world.sent(world.address) < 40e6
    assert {request.url.rpartition("/")[2] for request in world.seen("/resolve/")} == {"m-Q4_K_M.gguf"}
    assert [row["size"] for row in rows] == [file.size for file in (read, *others.values())]
    assert list(rows[0]) == "quant size weights cache overhead max_context slots fits".split()
    assert [row["quant"] for row in rows if row["fits"]] == ["Q4_K_M", "Q9_X", "Q10_X", "Q11_X"]
    assert all(row["fits"] == (row["max_context"] >= 8192) for row in rows)

    shown = on_paper(world, "a/b", settings={"serve.slots": 2}).out.splitlines()
    assert shown[2].split() == "Q4_K_M 4.5 GB 4027 MiB 2048 MiB 968 MiB 11776 2 fits".split()
    sets = ["--set", f"model.endpoints=http://{world.address}", "--set", "serve.slots=2"]
    assert shlex.split(shown[-1]) == ["gpubox", "provision", "--host", "HOST", "--model", "a/b:Q9_X", *sets]
    seeing = on_paper(world, "a/b", "--json", settings={"model.mmproj": "mmproj-F16.gguf"}).json["fit"]
    assert seeing[0]["weights"] == rows[0]["weights"] + 800


def test_shards_experts_and_an_unknown_architecture(world):
    world.publish("a/whole", {"m-Q4_0.gguf": hollow("qwen3_30b")})
    world.publish("a/shards", in_shards("qwen3_30b", "Q4_0/m-Q4_0", 3))
    whole, split = (on_paper(world, repo, "--json", gpus="12").json for repo in ("a/whole", "a/shards"))
    assert whole["would_fit_with"] == split["would_fit_with"] == {"Q4_0": {"cpu_experts": 20}}
    assert whole["fit"][0]["weights"] == split["fit"][0]["weights"] and not (split["estimate"] or split["command"])
    assert "too large, unless serve.cpu_experts=20" in on_paper(world, "a/shards", gpus="12").out
    assert on_paper(world, "a/shards", "--json", gpus="12", settings={"serve.cpu_experts": 20}).json["fit"][0]["fits"]

    file = hollow("llama_8b")
    world.publish("a/new", {"m-Q4_0.gguf": Hollow(file.header.replace(b"llama", b"llamb"), file.size)})
    ran = on_paper(world, "a/new", settings={"serve.max_context": 131073}, gpus="80")
    assert "fits (estimate)" in ran.out and "architecture llamb" in ran.err and "trained for" in ran.err
    assert "serve.max_context=131072" in ran.out and "131073" not in ran.out


def test_only_the_same_model_on_the_cards_that_would_serve_is_recommended(world):
    files = {f"m-{quant}.gguf": hollow("llama_8b", quant) for quant in ("Q4_0", "Q8_0")}
    world.publish("a/b", {**files, "m-tiny-f16.gguf": Hollow(b"", MIB), "m-Q4_K_M-00001-of-00002.gguf": Blob(MIB)})
    ran = on_paper(world, "a/b", gpus="4")
    assert "None fits" in ran.out and "fits (estimate)" in ran.out and "\n    m-tiny-f16.gguf" in ran.err
    assert "a/b:Q8_0" in on_paper(world, "a/b", "--json", gpus="2x8").json["command"]
    settings = {"serve.devices": 1, "model.sha256": files["m-Q8_0.gguf"].sha256}
    command = on_paper(world, "a/b:Q8_0", "--json", gpus="2x8", settings=settings).json["command"]
    assert "a/b:Q4_0" in command and "serve.devices=1" in command and "sha256" not in command
    assert "does not go with" in on_paper(world, "a/b", settings=settings, code=2).err


def test_what_fit_refuses(world):
    world.publish("a/cut", {"m.gguf": Bytes(hollow("llama_8b").header[:MIB])})
    assert "cut short" in on_paper(world, "a/cut", code=1).err
    assert "RepoNotFound" in on_paper(world, "a/absent", code=1).err
    assert "--gpus takes" in on_paper(world, "a/cut", gpus="V100", code=2).err
    assert "say which cards" in gpubox("fit", "--model", "a/b", code=2).err
    assert "fit is for GGUF and safetensors models" in gpubox("fit", "--gpus", "2x16", code=2).err
    assert "say which model" in gpubox("fit", "--gpus", "2x16", "--recipe", "llama-cpp", code=2).err


def test_a_bare_host_reads_through_its_mirrors_token_and_proxy_and_is_not_changed(bare, hub):
    hub.gated[REPO] = "hf_secret"
    cuts, before = hub.misbehave(CDN, cut=70_000, times=3), bare.files()
    options = {"env": {"HF_TOKEN": "hf_secret"}, "settings": {"network.proxy": f"http://{hub.address}:3128"}}
    host = bare.inv("fit", "--model", REPO, **options).host
    assert [(row["quant"], row["fits"]) for row in host["fit"]] == [(quant, True) for quant in QUANTS]
    assert f"--model {REPO}:F16" in host["command"] and cuts.hits == 3 and f"{CDN}:443" in hub.proxied
    assert {request.url.split("/")[0] for request in hub.requests if request.headers["Authorization"]} == {
        "huggingface.co"
    }
    assert bare.files() == before

    hub.gated.clear()
    hub.misbehave("hf-mirror.com", status=503)
    for endpoint, fault in [("https://modelscope.cn", {}), ("https://huggingface.co", {"no_range": True})]:
        hub.misbehave(CDN, **fault, times=3)
        settings = {"model.endpoints": f"https://hf-mirror.com,{endpoint}"}
        assert bare.inv("fit", "--model", REPO, settings=settings).host["fit"] == host["fit"]
    assert (
        bare.inv("fit", "--model", REPO, "--via", "controller", program=inside_the_lab(bare)).host["fit"] == host["fit"]
    )
    bare.run(NO_DRIVER)
    assert "--gpus" in bare.inv("fit", "--model", REPO, code=3).err


def test_provision_stops_before_any_download_and_each_of_its_fixes_would_do(bare, hub):
    bare.run(card(9728))
    model, before = ["--model", f"{REPO}:Q8_0"], bare.files()
    error = bare.inv("provision", *model, code=3).host["error"]
    assert hub.sent() < 8 * MIB
    assert "Q8_0 needs" not in bare.inv("provision", *model, "--dry-run", "--skip-check", "gpu-memory").err
    assert error["message"].startswith("Q8_0 needs") and error["message"].endswith("[gpu-memory]")
    assert all(path.startswith("/run/gpubox") for path in bare.files() - before)
    assert "[gpu-memory]" in bare.inv("preflight", *model, code=3).err
    ways = error["fix"].removeprefix("it would fit with ").split(";")[0]
    assert [way.split("=")[0] for way in ways.split(", or ")] == [
        f"--model {REPO}:Q5_0",
        "--set serve.max_context",
        "--set serve.cache_type",
    ]
    for way in ways.split(", or "):
        assert "gpu-memory" not in bare.inv("provision", "--dry-run", *model * ("--set" in way), *way.split()).text

    file = hollow("llama_8b", "F16")
    hub.publish("a/new", {"m.gguf": Hollow(file.header.replace(b"llama", b"llamb"), file.size)})
    hub.publish("a/junk", {"m.gguf": Blob(MIB)})
    for repo, said in [("a/new", "an estimate, since the architecture llamb"), ("a/junk", "does not begin with GGUF")]:
        warnings = bare.inv("provision", "--dry-run", "--model", repo).host["warnings"]
        assert any(line.startswith("gpu-memory") and said in line for line in warnings)


def test_a_box_with_no_driver_is_checked_as_soon_as_it_has_one(bare, hub):
    bare.run(f"{card(8192)}; {NO_DRIVER}")
    ran = bare.inv("provision", "--model", f"{REPO}:F16", "--reboot", code=3)
    assert ran.statuses["driver"] == "changed" and "F16 needs" in ran.err
    assert hub.sent() < 8 * MIB and not hub.seen("nvidia.com")


def test_what_the_replaced_server_holds_is_free_and_what_serves_is_never_refused(bare, hub):
    """A script that sleeps stands for a server on the card."""
    unit = "/etc/systemd/system/llama-cpp.service"
    bare.run("python3 - llama_8b m.gguf", "ocadmin", input=Path(shapes.__file__).read_text())
    bare.put(f"{HOME}/llama-server", "#!/bin/sh\nsleep 1000\n")
    start = f"{HOME}/llama-server -m {HOME}/m.gguf -dev CUDA0 -c 16384 -np 1 --port 8081"
    bare.put(unit, f"[Service]\nUser=ocadmin\nExecStart={start}\n")
    bare.run(f"chmod +x {HOME}/llama-server; systemctl start llama-cpp")

    def refused(context, others=0, model="~/m.gguf"):
        users = f"{bare.show('MainPID', 'llama-cpp')}, llama-server, 6800\n" + (
            f"1, other, {others}\n" if others else ""
        )
        bare.put("/etc/lab/gpu-users", users)
        bare.run(card(10240, 6800 + others))
        settings = {"model.path": model, "serve.max_context": context, "serve.auth": "key"}
        ran = bare.inv("provision", "--dry-run", "--force", "--recipe", "llama-cpp", settings=settings, code=None)
        assert ran.code == (3 if "[gpu-memory]" in json.dumps(ran.host.get("error")) else 0), ran.err
        return bool(ran.code)

    assert not refused(32768) and refused(65536) and refused(32768, others=1000)
    assert not refused(16384, others=3300) and not refused(15000, others=3300) and refused(16640, others=3300)
    bare.run(f"ln {HOME}/m.gguf {HOME}/other.gguf")
    assert refused(16384, others=3300, model="~/other.gguf") and hub.requests == []

    bare.put("/etc/lab/gpu-users", f"{bare.show('MainPID', 'llama-cpp')}, llama-server, 6800\n")
    for memory, code in [(10240, 3), (16384, 0)]:
        bare.run(card(memory, 6800))
        ran = bare.direct("provision", "--dry-run", "--add", "--model", f"{REPO}:Q4_0", code=code)
        assert bool(re.search(r"beside llama.*\[gpu-memory\]", ran.err, re.S)) == bool(code), ran.err

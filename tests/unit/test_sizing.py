"""llama-server's memory, against what nvidia-smi showed."""

import functools

import pytest
from msgspec.structs import asdict

from gpubox.engine.sizing import Card, Fit
from gpubox.onhost.artifacts import model_info
from gpubox.onhost.net import gguf_header
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.system import gpus
from gpubox.operations.fit import memory_of_described
from gpubox.recipes.llama_cpp.memory import LlamaSizing
from gpubox.recipes.llama_cpp.settings import LlamaServe
from tests.lab.hollow import hollow

SERVE = asdict(LlamaServe(devices=[0]))


@functools.cache
def surveyed(shape):
    file = hollow(shape)
    quant = {"name": "Q4_0", "file": "m.gguf", "size": file.size}
    header = gguf_header.parse("m.gguf", file.size, file.chunks())
    return {"header": header, "selected": quant, "quants": [quant], "projector": 0}


def need(shape, projector=0, **serve):
    found = surveyed(shape)
    return LlamaSizing(found | {"projector": projector}).need(found["selected"], SERVE | serve)


# MiB in use on an H200 after a few requests, with llama.cpp b12651.
@pytest.mark.parametrize(
    "shape, context, slots, more, used",
    [
        ("llama_8b", 8192, 1, {}, 5785),
        ("llama_8b", 131072, 1, {}, 21265),
        ("llama_8b", 16384, 8, {}, 21155),
        ("llama_8b", 131072, 1, {"cache_type": "q8_0"}, 14025),
        ("llama_8b", 16384, 8, {"cache_type": "q4_0"}, 9819),
        ("llama_8b", 32768, 1, {"extra_args": ["-ub", "2048"]}, 9347),
        ("llama_8b", 16384, 2, {"extra_args": ["--flash-attn", "off"]}, 10037),
        ("qwen3_30b", 8192, 1, {}, 17823),
        ("qwen3_30b", 32768, 4, {"cache_type": "q8_0", "extra_args": ["-ub", "2048"]}, 24145),
        ("qwen3_30b", 32768, 1, {"cpu_experts": 24}, 12459),
    ],
)
def test_the_total_is_never_under_what_a_card_showed_nor_10_percent_over(shape, context, slots, more, used):
    assert used <= need(shape, max_context=context, slots=slots, **more).total <= 1.1 * used


def test_what_moves_weights():
    whole, (in_ram, _, _) = need("llama_8b"), need("llama_8b", devices=[])
    assert in_ram - whole.weights == pytest.approx(128256 * 4096 * 18 / 32 / 2**20, abs=1)  # the input embedding
    assert need("gemma3_27b").weights == need("gemma3_27b", devices=[]).weights  # which a tied model copies
    assert need("llama_8b", gpu_layers="17").cache == whole.cache / 2 and need("llama_8b", gpu_layers="0")[:2] == (0, 0)
    assert need("llama_8b", projector=800 << 20).weights == whole.weights + 800
    assert need("llama_8b", projector=800 << 20, extra_args=["--no-mmproj-offload"]) == whole
    assert need("qwen3_30b", extra_args=["-cmoe"]) == need("qwen3_30b", cpu_experts=48)
    assert need("llama_8b", devices=[0, 1]).overhead > 2 * whole.overhead


@pytest.mark.parametrize("shape, room", [("llama_8b", 5600), ("qwen3_30b", 17900), ("gemma3_27b", 16700)])
def test_each_way_to_fit_is_the_mildest_that_does(shape, room):
    fit = Fit(LlamaSizing(surveyed(shape)), SERVE, room)
    quant, context = fit.sizing.info["selected"], fit.max_context(fit.sizing.info["selected"])
    assert not fit.fits(quant) and fit.largest_quant() is None and 0 < context < 8192
    assert fit.fits(quant, max_context=context) and not fit.fits(quant, max_context=context + 1)
    ways = fit.ways_to_fit(quant)
    assert fit.fits(quant, cache_type=ways["cache_type"]) and ("cpu_experts" in ways) == (shape == "qwen3_30b")
    if layers := ways.get("cpu_experts"):
        assert fit.fits(quant, cpu_experts=layers) and not fit.fits(quant, cpu_experts=layers - 1)
    assert Fit(fit.sizing, SERVE, 10**6).max_context(quant) == 131072


@pytest.mark.parametrize(
    "serve, doubt",
    [
        ({"extra_args": ["-ub", "256", "--temp", "0"]}, ""),
        ({"extra_args": ["-ot", "exps=CPU"]}, "-ot is not accounted for"),
        ({"extra_args": ["-sm", "row"]}, "--split-mode is not accounted for"),
        ({"environment": {"LLAMA_ARG_UBATCH": "8"}}, "LLAMA_ARG_UBATCH is not accounted for"),
    ],
)
def test_what_makes_an_estimate(serve, doubt):
    assert LlamaSizing(surveyed("llama_8b")).uncertainty(SERVE | serve) == doubt


def test_quants_are_whole_models_by_size():
    sizes = {"m-Q8_0.gguf": 8, "old/m-Q8_0.gguf": 7, "F16/m-F16-00001-of-00002.gguf": 9, "m.gguf": 1}
    sizes |= {"F16/m-F16-00002-of-00002.gguf": 7, "m-Q2_K-00001-of-00002.gguf": 2, "mmproj-F16.gguf": 3, "a.md": 1}
    quants = model_info.quants_in("a/b", [{"path": path, "size": size} for path, size in sizes.items()])
    assert [(each["name"], each["size"]) for each in quants] == [
        ("m.gguf", 1),
        ("old/m-Q8_0.gguf", 7),
        ("Q8_0", 8),
        ("F16", 16),
    ]


def test_cards_as_people_type_them():
    assert {memory_of_described(text).free for text in ("2x16", "2X16G", " 2 × 16 GiB", "2*16gb")} == {
        2 * (16384 - 491)
    }
    assert memory_of_described("24").devices == [0] and memory_of_described("1x11.5").free < 11.5 * 1024
    for text in ("", "0x16", "2x0", "x16", "2x", "V100", "2x16x2", "-1", "２x16"):
        with pytest.raises(Failure, match="--gpus takes"):
            memory_of_described(text)


@pytest.mark.parametrize(
    "ours, users, held",
    [([], [(1, 30)], 0), ([7], [(7, 50), (1, 30)], 50), ([7], [(1, 30), (2**23, 50)], 70), ([7], [], 100)],
)
def test_what_the_server_holds(ours, users, held):
    assert gpus.held_by(ours, [[str(pid), "name", str(memory)] for pid, memory in users], [{"used": 100}]) == held


@pytest.mark.parametrize(
    "room, serve, slots, has_large_batch",
    [
        (140_000, {}, 8, True),
        (13_300, {}, 8, False),
        (9_000, {}, 3, True),
        (5_000, {}, 1, False),
        (140_000, {"slots": 2}, 2, True),
        (140_000, {"extra_args": ["-ub", "256"]}, 8, False),
        (140_000, {"devices": [0, 1]}, 8, False),
        (140_000, {"devices": []}, 1, False),
        (14_000, {"extra_args": ["--lora", "a"]}, 4, True),
    ],
)
def test_the_slots_and_the_batch_that_are_chosen(room, serve, slots, has_large_batch):
    fit = Fit(LlamaSizing(surveyed("llama_8b")), SERVE | serve, room)
    chosen = fit.sizing.chosen(fit, fit.selected)
    assert (chosen["slots"], "--batch-size" in chosen.get("extra_args", [])) == (slots, has_large_batch)


@pytest.mark.parametrize(
    "memory, capability, said", [(32, 7.0, False), (16, 8.6, False), (40, 8.0, True), (40, 0, True)]
)
def test_vllm_is_advised_where_it_would_hold_the_unquantised_model(memory, capability, said):
    card = Card(memory << 10, memory << 10, capability)
    fit = Fit(LlamaSizing(surveyed("llama_8b"), card), SERVE, card.free)
    assert ("vLLM" in fit.sizing.advice(fit)) == said

"""The header parser, on sound files and on a stranger's."""

import random
import struct
import tracemalloc

import pytest

from gpubox.engine.sizing import Fit
from gpubox.onhost.artifacts import model_traits
from gpubox.onhost.net import gguf_header
from gpubox.onhost.runtime.errors import Failure
from gpubox.recipes.llama_cpp.layers import Model
from gpubox.recipes.llama_cpp.memory import LlamaSizing
from tests.lab import shapes
from tests.unit.test_sizing import SERVE

BLOCK = shapes.attention(64, 2, 1, 32) | shapes.experts(64, 96, 4)
KEYS, TENSORS = shapes.model("gemma3", [BLOCK] * 2, 64, 96, 2, [1, 1], 32, 262, {"attention.sliding_window": 128})
SOUND, SIZE = shapes.header(KEYS, TENSORS)
HUGE = 1 << 40


def parse(data, size=SIZE, piece=1 << 20):
    return gguf_header.parse("m.gguf", size, (data[at : at + piece] for at in range(0, len(data), piece)))


def one_key(value):
    return b"GGUF" + struct.pack("<IQQQ1s", 3, 0, 1, 1, b"k") + value


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_keys_and_tensor_sizes(piece):
    header = parse(SOUND, piece=piece)
    assert header["keys"]["general.architecture"] == "gemma3" and "tokenizer.ggml.tokens" not in header["keys"]
    assert header["keys"]["gemma3.attention.head_count_kv"] == [1, 1] and list(header["tensors"]) == list(TENSORS)
    assert header["tensors"]["blk.1.ffn_up_exps.weight"] == 64 * 96 * 4 // 32 * 18


@pytest.mark.parametrize(
    "data, size, said",
    [
        (b"", 0, "cut short"),
        (b"<!DOCTYPE html>", 15, "does not begin with GGUF"),
        (SOUND[:2000], 2000, "cut short"),
        (SOUND[:2000], SIZE, "cut short"),
        (SOUND, len(SOUND), "past the end"),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), HUGE, "version is 50331648"),
        (b"GGUF" + struct.pack("<IQQ", 3, HUGE, 1), HUGE, "tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1, HUGE), HUGE, "keys"),
        (one_key(struct.pack("<IQ", 8, HUGE)), 2 * HUGE, "more than 32 MiB"),
        (one_key(struct.pack("<IIQ", 9, 6, HUGE)), HUGE, "more than 32 MiB"),
        (one_key(struct.pack("<IIQ", 9, 8, HUGE)), HUGE, "strings"),
        (one_key(struct.pack("<IIQ", 9, 9, 1)), HUGE, "array has the type 9"),
        (one_key(struct.pack("<I", 13)), HUGE, "key has the type 13"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(data, size, said):
    with pytest.raises(Failure, match=f"m.gguf has an invalid GGUF header: .*{said}"):
        parse(data, size)


@pytest.mark.parametrize(
    "keys",
    [
        {"block_count": 0},
        {"block_count": 3, "attention.head_count_kv": 1},
        {"context_length": 0},
        {"nextn_predict_layers": 500},
        {"attention.shared_kv_layers": 2},
        {"attention.head_count_kv": 0},
        {"embedding_length": "wide"},
    ],
    ids=str,
)
def test_keys_that_make_no_model_are_refused(keys):
    data, size = shapes.header(KEYS | {f"gemma3.{key}": value for key, value in keys.items()}, TENSORS)
    with pytest.raises(Failure, match="missing or out of range"):
        Model("m.gguf", parse(data, size))


def test_a_header_with_no_end_is_dropped_in_bounded_memory():
    def endless():
        yield one_key(struct.pack("<IIQ", 9, 8, 1 << 20))
        while True:
            yield struct.pack("<Q", 1 << 20) + bytes(1 << 20)

    tracemalloc.start()
    with pytest.raises(Failure, match="more than 32 MiB"):
        gguf_header.parse("m.gguf", HUGE, endless())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 48 << 20


def test_any_damage_gives_figures_or_a_message():
    chance, sized, tokens = random.Random(12), 0, SOUND.index(b"tokenizer.ggml.tokens")
    for _ in range(2000):
        data = bytearray(SOUND)
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([chance.randrange(tokens), chance.randrange(len(data))])
            new = chance.choice([b"\0", b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", chance.randbytes(1)])
            data[at : at + len(new)] = new
        quant = {"name": "Q4_0", "file": "m.gguf", "size": SIZE}
        try:
            sizing = LlamaSizing({"header": parse(bytes(data)), "selected": quant, "quants": [quant], "projector": 0})
        except Failure as failure:
            assert "has an invalid GGUF header" in failure.message
            continue
        fit = Fit(sizing, SERVE, 2000)
        assert min(sizing.need(quant, SERVE)) >= 0 and 0 <= fit.max_context(quant) <= sizing.longest_context
        sized += 1
    assert 200 < sized < 1800


@pytest.mark.parametrize(
    "architecture, keys, tensors, task, is_encoder",
    [
        ("llama", {}, [], "chat", False),
        ("pangu-embedded", {}, [], "chat", False),
        ("bert", {"pooling_type": 2}, [], "embedding", True),
        ("nomic-bert", {}, [], "embedding", True),
        ("bert", {}, ["cls.weight"], "reranking", True),
        ("qwen3", {"pooling_type": 3}, [], "embedding", False),
        ("qwen3", {"pooling_type": 4}, ["cls.output.weight"], "reranking", False),
    ],
)
def test_a_header_tells_the_task(architecture, keys, tensors, task, is_encoder):
    own = {f"{architecture}.{key}": value for key, value in {**keys, "context_length": 512}.items()}
    header = {"keys": {"general.architecture": architecture, **own}, "tensors": dict.fromkeys(tensors, 1)}
    assert model_traits.of_header(header).items() >= {"task": task, "context": 512, "is_encoder": is_encoder}.items()

"""Seeded properties of the pure parts."""

import csv
import io
import shlex

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubox.onhost.artifacts import cmake
from gpubox.onhost.net import transfer
from gpubox.onhost.server import engine_key
from gpubox.onhost.system import units
from gpubox.recipes.llama_cpp.engine import LlamaEngine
from gpubox.recipes.ninfer import flags as ninfer_flags
from gpubox.registry import RECIPES
from gpubox.runner.assemble import from_settings, service_of
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
words = st.text("ab \"'\\$%;#{}中=-", max_size=8)


@seeded
@given(st.lists(words, max_size=5))
def test_a_command_line_reads_back_as_it_was(args):
    argv = ["/bin/program", *args]
    assert units.Unit("", f"ExecStart={units.command_line(argv)}\n", {}).argv == argv


@seeded
@given(st.lists(st.integers(0, 30 << 30), unique=True, max_size=9), st.integers(1, 16))
def test_pieces_cover_exactly_what_is_missing(edges, connections):
    edges.sort()
    gaps = [list(gap) for gap in zip(edges[::2], edges[1::2], strict=False)]
    joined = []
    for start, end in transfer.split(gaps, connections):
        assert 0 < end - start <= 128 << 20
        if joined and joined[-1][1] == start:
            joined[-1][1] = end
        else:
            joined.append([start, end])
    assert joined == gaps


def engine_of(recipe, given):
    made = msgspec.convert({"recipe": recipe, **given}, RECIPES[recipe])
    _, steps = from_settings(Entry("", made, {"recipe": recipe}, {}, []), Secrets())
    engine = service_of(steps).engine
    return engine, engine.command({step.name: step.result for step in steps})


@seeded
@given(
    st.sampled_from(list(ninfer_flags.PROFILES)),
    st.none() | st.integers(256, 262144),
    st.sampled_from([[0], [1], [1, 0]]),
    st.lists(st.sampled_from(["--greedy", "--cors", "--top-k 5", "--kv-dtype bf16", "--model-id 'a b'"]), unique=True),
)
def test_what_is_read_from_a_command_makes_the_same_flags(profile, context, devices, extra):
    serve = {"profile": profile, "max_context": context, "devices": devices, "extra_args": shlex.split(" ".join(extra))}
    engine, command = engine_of("ninfer", {"serve": serve})
    _, again = engine_of("ninfer", engine.read(command))
    assert again.argv[:2] == command.argv[:2]
    assert ninfer_flags.parse(again.argv[2:]) == ninfer_flags.parse(command.argv[2:])


def test_the_ocr_command_reads_back_too():
    serve = {
        "max_num_seqs": 8,
        "extra_args": ["--workers", "2"],
        "environment": {"FD_ILUVATAR_KVCACHE_MEM": "6"},
        "model_name": "7",
    }
    engine, command = engine_of("paddleocr-vl", {"serve": serve})
    assert engine_of("paddleocr-vl", engine.read(command))[1] == command


@pytest.mark.parametrize("cores, gib, jobs", [(32, 64, 8), (2, 64, 2), (16, 13, 6), (16, 1, 1)])
def test_jobs_fit_cores_and_memory(cores, gib, jobs):
    assert cmake.job_count(cores, gib << 30) == jobs


@seeded
@given(
    st.fixed_dictionaries(
        {
            "max_context": st.integers(1, 1 << 20),
            "slots": st.integers(1, 64),
            "devices": st.sampled_from([[], [0], [2, 1]]),
            "gpu_layers": st.sampled_from(["all", "0", "99"]),
            "cpu_experts": st.integers(0, 3),
            "cache_type": st.sampled_from(["f16", "q8_0"]),
            "model_name": st.sampled_from(["7", "a b", "-m"]),
            "extra_args": st.sampled_from([[], ["-fa", "on"], ["--cache-type-v", "q4_0"]]),
            "environment": st.sampled_from([{}, {"CUDA_VISIBLE_DEVICES": "1"}]),
        }
    )
)
def test_llama_servers_command_reads_back(serve):
    engine, command = engine_of("llama-cpp", {"serve": serve, "model": {"path": "~/a b.gguf", "mmproj": "p.gguf"}})
    read = engine.read(command)
    assert {key: read["serve"][key] for key in serve} == serve
    assert engine_of("llama-cpp", read)[1] == command


@seeded
@given(st.lists(st.text("ab ,\"'\\$#`%", min_size=1, max_size=8), min_size=1, unique=True))
def test_the_keys_of_an_engine_that_takes_a_list_are_read_as_it_reads_them(keys):
    csv.writer(row := io.StringIO(), lineterminator="").writerow(keys)
    assert engine_key.given(LlamaEngine.key, ["--api-key", row.getvalue()], {}, "") == keys

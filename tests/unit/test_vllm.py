"""What the vllm recipe makes of a model's files and of the cards."""

import json

import pytest
from msgspec.structs import asdict

from gpubox.diagnosis.reading import Reader
from gpubox.engine.sizing import Card, Fit
from gpubox.engine.tuning import Workload, with_option
from gpubox.onhost.artifacts import model_config, model_info
from gpubox.onhost.net import package_index, safetensors
from gpubox.onhost.runtime.errors import Failure
from gpubox.operations.model_format import is_safetensors
from gpubox.recipes.vllm import Vllm, parsers
from gpubox.recipes.vllm.memory import VllmSizing
from gpubox.recipes.vllm.settings import VllmServe
from gpubox.recipes.vllm.tuning import spread_prompts
from gpubox.settings.common import Invalid
from gpubox.steps.locked_python import read_lock
from tests.lab.vllm import BERT, LLAMA_3B, LLAMA_8B, LLAMA_8B_BYTES, SMALL

H200 = Card(143121, 143121, 9.0)
RTX_3090 = Card(23926, 23926, 8.6)
T4 = Card(14900, 14900, 7.5)
MIB = 1 << 20


def traits_of(config, **files):
    files = {"config.json": json.dumps(config), "model.safetensors": "", **files}
    return model_config.traits_of("a/b", list(files), files.__getitem__)


def fit_of(config, size, card, cards=1, **serve):
    info = model_info.of_safetensors(traits_of(config), {"model.safetensors": size})
    return Fit(VllmSizing(info, card), asdict(VllmServe(devices=list(range(cards)), **serve)), cards * card.free)


def chosen(fit):
    return fit.sizing.chosen(fit, fit.selected)


# From vLLM 0.26.0's log on an H200, in MiB: what it took of its share for other things than the cache, and its graphs.
@pytest.mark.parametrize(
    "config, size, slots, in_share, graphs",
    [
        (SMALL, 269_060_552, 256, 686, 369),
        (LLAMA_3B, 7_213_529_000, 256, 8008, 512),
        (LLAMA_8B, LLAMA_8B_BYTES, 256, 16732, 604),
        (LLAMA_8B, LLAMA_8B_BYTES, 8, 16732, 0),
    ],
)
def test_the_figures_cover_what_a_card_showed_with_little_to_spare(config, size, slots, in_share, graphs):
    fit = fit_of(config, size, H200, slots=slots)
    outside = fit.sizing.outside(fit.serve)
    assert in_share <= fit.need.weights + fit.need.overhead - outside <= in_share + 384
    assert 527 + graphs + 256 <= outside <= 527 + graphs + 640  # CUDA's context took 527


def test_the_cache_is_what_vllm_reported():
    tokens, reported = 919_824, 112.28 * 1024
    assert fit_of(LLAMA_8B, 1, H200, max_context=tokens).need.cache == pytest.approx(reported, rel=0.001)


@pytest.mark.parametrize("free", range(17_500, 24_000, 317))
def test_what_is_chosen_fits_whenever_the_least_does(free):
    fit = fit_of(LLAMA_8B, LLAMA_8B_BYTES, RTX_3090._replace(free=free))
    assert fit.fits(fit.selected, **chosen(fit)) == fit.fits(fit.selected)


@pytest.mark.parametrize(
    "config, size, card, slots, share",
    [
        (LLAMA_8B, LLAMA_8B_BYTES, H200, 256, 0.92),
        (LLAMA_8B, LLAMA_8B_BYTES, RTX_3090, 32, 0.92),
        (LLAMA_8B, LLAMA_8B_BYTES, H200._replace(free=60_000), 256, 0.4086),
        (BERT, 90_000_000, RTX_3090, 256, 0.045),
    ],
)
def test_the_slots_and_the_share(config, size, card, slots, share):
    found = chosen(fit_of(config, size, card))
    assert (found["slots"], found["memory_share"]) == (slots, share)


@pytest.mark.parametrize(
    "config, cards, serve, split",
    [
        (LLAMA_8B, 2, {}, (2, 1)),
        (LLAMA_8B, 3, {}, (1, 3)),
        (LLAMA_8B, 6, {}, (2, 3)),
        (LLAMA_8B, 16, {}, (16, 1)),
        (LLAMA_8B, 4, {"tensor_parallel": 2}, (2, 2)),
        (LLAMA_8B, 4, {"pipeline_parallel": 4}, (1, 4)),
        (SMALL, 2, {}, (1, 2)),
        (SMALL, 3, {}, (3, 1)),
        (LLAMA_8B | {"intermediate_size": 29568, "quantization_config": {}}, 2, {}, (1, 2)),
        (BERT, 2, {}, (1, 1)),
    ],
)
def test_the_split_over_cards(config, cards, serve, split):
    found = chosen(fit_of(config, 10**9, RTX_3090, cards, **serve))
    assert (found["tensor_parallel"], found["pipeline_parallel"]) == split


def test_what_changes_the_memory():
    def need(changes=None, card=RTX_3090, **serve):
        return fit_of(LLAMA_8B | (changes or {}), 4096 * MIB, card, max_context=65536, **serve).need

    assert need()[:2] == (4096, 8192) and need(cache_type="fp8").cache == 4096
    assert need({"dtype": "float32"}).weights == 2048 and need({"model_type": "gemma3"}, T4)[:2] == (8192, 16384)
    assert need({"sliding_window": 2048, "sliding_window_pattern": 2}).cache == 4096 + 256
    assert need({"kv_lora_rank": 512, "qk_rope_head_dim": 64}).cache == 32 * 576 * 2 * 65536 / MIB
    assert (
        2048
        < need({"full_attention_interval": 4}, slots=8).cache
        < need({"full_attention_interval": 4}, slots=64).cache
    )


@pytest.mark.parametrize(
    "capability, changes, cache_type, attention",
    [
        (7.5, {}, "auto", "TRITON_ATTN"),
        (7.5, {"kv_lora_rank": 512}, "auto", None),
        (8.9, {}, "auto", None),
        (8.9, {}, "fp8", "TRITON_ATTN"),
        (9.0, {}, "fp8", None),
        (10.0, {}, "auto", "FLASH_ATTN"),
        (10.0, {"head_dim": 256}, "auto", "TRITON_ATTN"),
        (12.0, {}, "auto", None),
    ],
)
def test_the_attention_back_end_needs_no_toolkit(capability, changes, cache_type, attention):
    fit = fit_of(SMALL | changes, 1, H200._replace(capability=capability), cache_type=cache_type)
    assert chosen(fit)["attention"] == attention


@pytest.mark.parametrize("change", [{"num_hidden_layers": 10**9}, {"hidden_size": "wide"}, {"num_attention_heads": 0}])
def test_an_absurd_configuration_is_named(change):
    with pytest.raises(Failure, match=next(iter(change))):
        fit_of(LLAMA_8B | change, 1, H200)


@pytest.mark.parametrize(
    "config, files, task, context",
    [
        (LLAMA_8B, {}, "chat", 131072),
        ({"text_config": SMALL, "vision_config": {}}, {}, "chat", 8192),
        (BERT, {}, "embedding", 512),
        (SMALL, {"modules.json": "[]"}, "embedding", 8192),
        (BERT | {"architectures": ["BertForSequenceClassification"]}, {"modules.json": "[]"}, "reranking", 512),
    ],
)
def test_the_task_and_the_context(config, files, task, context):
    traits = traits_of(config, **files)
    assert (traits["task"], traits["context"]) == (task, context)


def test_what_gemma_3_leaves_out_of_its_configuration_is_filled_in():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    fit = fit_of({"model_type": "gemma3", "text_config": text}, 1, RTX_3090, max_context=65536)
    assert fit.sizing.longest_context == 131072
    assert fit.need.cache == (5 * 65536 + 29 * (1024 + 2048)) * 2 * 4 * 256 * 2 / MIB


def test_mistrals_own_format_takes_its_context_from_the_other_and_has_its_own_parser():
    files = {"params.json": '{"dim": 576, "n_kv_heads": 3}', "consolidated.safetensors": ""}
    traits = traits_of(SMALL, **files, **{"chat_template.jinja": "[INST]"})
    assert (traits["context"], parsers.tool_parser(traits)) == (8192, "mistral")


SHARDS = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    "needed, others",
    [
        ("config.json tokenizer.json model.safetensors", "pytorch_model.bin onnx/model.onnx a.py adapter.safetensors"),
        (f"config.json chat_template.jinja {INDEX} {SHARDS}", "old-00001.safetensors pytorch_model.bin.index.json"),
        ("params.json config.json tekken.json consolidated.safetensors", f"{INDEX} {SHARDS}"),
        (
            "config.json modules.json 1_Pooling/config.json vocab.txt model.safetensors",
            "original/params.json README.md",
        ),
    ],
)
def test_only_the_needed_files_are_chosen(needed, others):
    def paths(with_code):
        listing = [{"path": path, "size": 1, "hash": ""} for path in f"{others} {needed}".split()]
        index = json.dumps({"weight_map": dict(enumerate(SHARDS.split()))})
        return [item["path"] for item in safetensors.choose("a/b", listing, {"with_code": with_code}, lambda _: index)]

    assert paths(False) == needed.split()
    assert set(paths(True)) - set(paths(False)) == {"a.py"} & set(others.split())


@pytest.mark.parametrize(
    "paths, index, said",
    [
        ("m.gguf", "", "--recipe llama-cpp"),
        ("adapter_model.safetensors", "", "no config.json"),
        (f"config.json a.safetensors {INDEX}", '{"weight_map": {"x": "b.safetensors"}}', "lacks b.safetensors"),
        (f"config.json a.safetensors {INDEX}", "<html>", "is not JSON"),
        (f"config.json a.safetensors {INDEX}", "{}", "names no files"),
    ],
)
def test_a_repository_that_is_no_model_is_refused(paths, index, said):
    listing = [{"path": path, "size": 1, "hash": ""} for path in paths.split()]
    with pytest.raises(Failure) as raised:
        safetensors.choose("a/b", listing, {"with_code": False}, lambda _: index)
    assert said in f"{raised.value.message} {raised.value.fix}"


@pytest.mark.parametrize(
    "paths, expected",
    [
        ("model.safetensors", True),
        ("model.safetensors mmproj.gguf", True),
        ("model.safetensors m.gguf", False),
        ("", False),
    ],
)
def test_a_repository_with_a_gguf_model_stays_with_llama_cpp(paths, expected):
    assert is_safetensors(paths.split()) == expected


START = "{% if add_generation_prompt %}assistant"
HERMES = '<tool_call>{"name": ..., "arguments": ...}'
OPT_OUT = "{% if enable_thinking is defined and enable_thinking is false %}<think></think>"


@pytest.mark.parametrize(
    "template, tools, reasoning",
    [
        (START, None, None),
        (f"{HERMES} {START}", "hermes", None),
        (f"{HERMES} <think> in earlier answers {START}", "hermes", None),
        (f"{HERMES} {START} {OPT_OUT}", "hermes", "qwen3"),
        (f"{HERMES} {START} <think>", "hermes", "deepseek_r1"),
        (f"<tool_call><function= {START} {{% if enable_thinking is true %}}<think>", "qwen3_coder", None),
        (f"<tool_call><arg_key> {START} {OPT_OUT}", "glm45", "glm45"),
        (f"<|start_header_id|>ipython tools {START}", "llama3_json", None),
        ("[TOOL_CALLS]", "mistral", None),
        ("<|tool_call>", "gemma4", "gemma4"),
        (f"<｜tool▁calls▁begin｜> ```json {START} <think>", None, "deepseek_r1"),
    ],
)
def test_the_parsers_go_by_the_template(template, tools, reasoning):
    traits = traits_of(SMALL, **{"tokenizer_config.json": json.dumps({"chat_template": template})})
    assert (parsers.tool_parser(traits), parsers.reasoning_parser(traits)) == (tools, reasoning)


@pytest.mark.parametrize(
    "serve, said",
    [
        ({"extra_args": ["--trust_remote_code"]}, "serve.remote_code"),
        ({"extra_args": ["--trust-r"]}, "serve.remote_code"),
        ({"extra_args": ["--api-key=k"]}, "GPUBOX_API_KEY"),
        ({"extra_args": ["-tp", "2"]}, "serve.tensor_parallel"),
        ({"extra_args": ["--config", "a.yml"]}, "unchecked"),
        ({"extra_args": ["other/model"]}, "start with a flag"),
        ({"environment": {"VLLM_API_KEY": "k"}}, "GPUBOX_API_KEY"),
        ({"devices": []}, "GGUF"),
        ({"devices": [0, 1], "tensor_parallel": 4}, "fewer cards"),
    ],
)
def test_settings_that_are_refused(serve, said):
    with pytest.raises(Invalid, match=said):
        VllmServe(**serve)


# As vLLM 0.26.0 wrote them, with the middle of long lines left out.
LOGS = {
    "out of memory": "(EngineCore pid=2607) ERROR [core.py:1332] torch.OutOfMemoryError: CUDA out of memory.",
    "context does not": "ValueError: 0.35 GiB KV cache is needed, which is larger than the available KV cache memory",
    "does not know the model's": "Value error, The checkpoint but Transformers does not recognize this architecture.",
    "Python code from its": "Please pass the argument `trust_remote_code=True` to allow custom code to be run.",
    "cannot be split": "Total number of attention heads (9) must be divisible by tensor parallel size (2).",
    "cut short": "safetensors._safetensors_rust.SafetensorError: Error while deserializing header: incomplete metadata",
    "parser is unknown": "(APIServer pid=21169) KeyError: 'invalid tool call parser: nope (chose from { apertus",
}
HARMLESS = "WARNING 12-30 10:53:05 [cpu.py:440] Failed to import from vllm._C: No module named 'vllm._C'"
LAST_WORDS = "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."


@pytest.mark.parametrize("cause", LOGS)
def test_the_first_error_is_the_cause(cause):
    assert cause in Reader(Vllm.log_format).read_all({"log": [HARMLESS, LOGS[cause], LAST_WORDS]}).cause


def test_the_default_version_has_a_lock_of_one_wheel_for_each_package_and_no_index():
    recipe = Vllm()
    wheels = read_lock(recipe.lock())
    projects = [package_index.project_of(wheel["path"]) for wheel in wheels]
    assert len(set(projects)) == len(wheels) and {"torch", "ninja", "nvidia-cublas"} <= set(projects)
    assert any(wheel["path"].startswith(f"vllm-{recipe.vllm.version}-") for wheel in wheels)
    assert all(len(wheel["hash"]) == 64 for wheel in wheels) and "://" not in recipe.lock().read_text()


SPREAD = "--max-num-batched-tokens 512 -cc.cudagraph_mode FULL"
FINER = "--max-num-batched-tokens 256 -cc.cudagraph_mode FULL"


@pytest.mark.parametrize(
    "slots, clients, extra_args, tried",
    [
        (None, 32, "", [SPREAD, FINER]),
        (512, 2, "-cc.mode 3 --max_num_batched_tokens=64", [f"-cc.mode 3 {SPREAD}"]),
        (None, 1, "", []),
        (513, 32, "", []),  # vLLM refuses a batch that has fewer tokens than there are slots
        (64, 600, "", []),
        (None, 32, SPREAD, [FINER]),
        (None, 32, FINER, [SPREAD]),
        (None, 32, "--max-num-batched-tokens 512", [SPREAD, FINER]),
        (None, 32, "-cc {}", []),
        (None, 32, "--compilation_config.mode=3", []),
    ],
)
def test_when_tune_spreads_prompts_over_small_batches(slots, clients, extra_args, tried):
    serve = asdict(VllmServe(slots=slots)) | {"extra_args": extra_args.split()}
    options = spread_prompts(Workload(serve, clients, lossy=False, cores=8))
    assert [" ".join(with_option(serve, option)["extra_args"]) for option in options] == tried

"""What people paste after --model."""

import pytest

from gpubox.onhost.runtime.errors import Failure
from gpubox.settings.model_flag import parse_model

MAIN = {"revision": "main"}
MIRROR = {"endpoints": ["https://hf-mirror.com"]}


@pytest.mark.parametrize(
    "written, more",
    [
        (" a/B-GGUF\n", {}),
        ("a/B-GGUF/", {}),
        ("a/B-GGUF:Q4_K_M", {"quant": "Q4_K_M"}),
        ("a/B-GGUF:UD-Q4_K_XL", {"quant": "UD-Q4_K_XL"}),
        ("hf.co/a/B-GGUF:latest", {}),
        ("hf.co/a/B-GGUF:8b-instruct-q4_K_M", {"quant": "Q4_K_M"}),
        ("hf.co/a/B-GGUF:b.Q8_0.gguf", {"file": "b.Q8_0.gguf"}),
        ("a/B-GGUF/Q8_0/b-00001-of-00002.gguf", {"file": "Q8_0/b-00001-of-00002.gguf"}),
        ("hf://a/B-GGUF", {}),
        ("hf://a/B-GGUF:Q8_0", {"quant": "Q8_0"}),
        ("hf://models/a/B-GGUF@v2/b.gguf", {"revision": "v2", "file": "b.gguf"}),
        ("https://huggingface.co/a/B-GGUF?library=llama-cpp#use", {}),
        ("https://huggingface.co/a/B-GGUF?show_file_info=b.gguf", {"file": "b.gguf"}),
        ("https://huggingface.co/a/B-GGUF/tree/main", MAIN),
        ("a/B-GGUF@main", MAIN),
        ("https://huggingface.co/a/B-GGUF/tree/main/UD-Q2_K_XL", {**MAIN, "quant": "UD-Q2_K_XL"}),
        (
            "https://huggingface.co/a/B-GGUF/blob/refs%2Fpr%2F3/b%20c.gguf",
            {"revision": "refs/pr/3", "file": "b c.gguf"},
        ),
        ("https://huggingface.co/a/B-GGUF/resolve/main/b.gguf?download=true", {**MAIN, "file": "b.gguf"}),
        ("https://hf-mirror.com/a/B-GGUF/blob/0a1b/b.gguf", {**MIRROR, "revision": "0a1b", "file": "b.gguf"}),
        ("hf-mirror.com/a/B-GGUF:Q8_0", {**MIRROR, "quant": "Q8_0"}),
        ("https://modelscope.cn/models/a/B-GGUF/files", {"endpoints": ["https://modelscope.cn"]}),
        (
            "https://www.modelscope.cn/models/a/B-GGUF/file/view/master/b.gguf?status=2",
            {**MAIN, "endpoints": ["https://www.modelscope.cn"], "file": "b.gguf"},
        ),
    ],
)
def test_a_repository(written, more):
    assert parse_model(written) == {"model": {"repo": "a/B-GGUF", **more}}


@pytest.mark.parametrize("path", ["/data/my model.gguf", "~/m.gguf"])
def test_a_path_on_the_host(path):
    assert parse_model(path) == {"model": {"path": path}}


@pytest.mark.parametrize(
    "written, said",
    [
        ("llama3.2:3b", "Ollama's library"),
        ("https://ollama.com/library/qwen3", "Ollama's library"),
        ("https://[x/a/b", "is not a link"),
        ("m.gguf", "model.path"),
        ("../m.gguf", "model.path"),
        (r"C:\models\m.gguf", "model.path"),
        ("https://huggingface.co/a", "is not OWNER/NAME"),
        ("https://huggingface.co/a/b/blob/main/model.safetensors", "not a GGUF file"),
    ],
)
def test_what_names_no_model(written, said):
    with pytest.raises(Failure, match=said):
        parse_model(written)

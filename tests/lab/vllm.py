"""vLLM for the lab: a stand-in's wheels, the makers' real ones, and safetensors repositories for both."""

import hashlib
import json
import sys
from pathlib import Path

from gpubox.recipes.vllm import Vllm
from gpubox.steps.locked_python import read_lock

from . import llama
from .content import MIB, Blob, Bytes, OnDisk, wheel
from .system import HERE, cached, sh

INDEX = "https://wheels.test/vllm"
STAND_IN = "0.0.1"
PLUGIN = "/opt/labcpu"
# What lets the makers' CUDA wheel serve on the CPU.
ON_CPU = {
    "serve.environment.PYTHONPATH": PLUGIN,
    "serve.environment.TORCH_COMPILE_DISABLE": "1",
    "serve.environment.OMP_NUM_THREADS": "1",
    "serve.dtype": "float32",
    "serve.extra_args": "--enforce-eager -cc.custom_ops+=none --kv-cache-memory-bytes 536870912",
}
SMALL = {"num_hidden_layers": 30, "hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3}
SMALL |= {"intermediate_size": 1536, "vocab_size": 49152, "max_position_embeddings": 8192, "dtype": "bfloat16"}
BERT = {"model_type": "bert", "num_hidden_layers": 6, "hidden_size": 384, "num_attention_heads": 12}
BERT |= {"max_position_embeddings": 512, "dtype": "float32"}
LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rope_theta": 500000.0,
    "dtype": "bfloat16",
}
LLAMA_3B = LLAMA_8B | {"num_hidden_layers": 28, "hidden_size": 3072, "intermediate_size": 8192}
LLAMA_3B |= {"num_attention_heads": 24}
LLAMA_8B_BYTES = 16_060_556_376
UNNEEDED = ["README.md", "pytorch_model.bin", "onnx/model.onnx", "original/consolidated.00.pth", "modeling.py"]
REAL_FILES = {
    llama.WEIGHTS: "config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors",
    llama.RERANKER: "config.json tokenizer.json tokenizer_config.json model.safetensors",
    llama.EMBEDDER: "config.json modules.json sentence_bert_config.json 1_Pooling/config.json tokenizer.json "
    "tokenizer_config.json model.safetensors",
}


def stand_in_wheels(version):
    """{name: content}. The second is the same for all versions, and large enough to be cut."""
    main = {"vllm/entrypoints/cli/main.py": (HERE / "standins/vllm_main.py").read_text()}
    kernels = {"lab_kernels/kernels.so": Blob(3 * MIB).read()}
    made = [wheel("vllm", version, main, ["lab_kernels"]), wheel("lab_kernels", "1.0", kernels)]
    return {name: Bytes(data) for name, data in made}


def lock_of(wheels):
    return "".join(f"{hashlib.sha256(file.data).hexdigest()} {file.size} {name}\n" for name, file in wheels.items())


def real_wheels():
    """{name: content} of all that the recipe's lock names. That is 3.8 GB."""
    lock = Vllm().lock()

    def make(folder):
        pins = [f"{'=='.join(each['path'].split('-')[:2])} --hash=sha256:{each['hash']}\n" for each in read_lock(lock)]
        (folder / "wanted.txt").write_text("".join(pins))
        platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(5, 36)]
        platforms += [f"--platform=manylinux{year}_x86_64" for year in (1, 2010, 2014)]
        options = ["--no-deps", "--no-cache-dir", "--only-binary=:all:", "--python-version=3.12", *platforms]
        sh(sys.executable, "-m", "pip", "download", *options, "-r", "wanted.txt", cwd=folder)

    return {path.name: OnDisk(path) for path in cached("vllm-wheels", [lock], make).glob("*.whl")}


def plugin_files():
    """{path: text} of the plug-ins for a guest."""
    return {
        f"{PLUGIN}/dictation.py": Path(__file__).with_name("dictation.py").read_text(),
        f"{PLUGIN}/labcpu.py": Path(__file__).with_name("labcpu.py").read_text(),
        f"{PLUGIN}/labcpu-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: labcpu\nVersion: 1\n",
        f"{PLUGIN}/labcpu-1.dist-info/entry_points.txt": "[vllm.platform_plugins]\nlabcpu = labcpu:register\n",
    }


def as_file(document):
    return Bytes(json.dumps(document).encode())


def repository(config, weights=None, template="{{ messages }}"):
    """{path: content} of a repository that only a stand-in can serve."""
    return {
        "config.json": as_file(config),
        "tokenizer_config.json": as_file({"chat_template": template}),
        "model.safetensors": weights or Blob(2 * MIB),
    }


def real_repository(repo):
    names = REAL_FILES[repo].split()

    def make(folder):
        (folder / "1_Pooling").mkdir()
        llama.download(repo, names, folder)

    folder = cached(f"safetensors-{repo.partition('/')[2]}", names, make)
    return {name: OnDisk(folder / name) for name in names}

"""Inventories as people save them, through the real command."""

import shlex

import pytest
import yaml

from gpubox.recipes.ninfer.settings import PRESETS
from tests.cli import gpubox
from tests.lab.system import CHECKOUT

CLEAN = "hosts:\n  box:\n    ssh: {user: me}\n    serve:\n      port: 9000\n      max_context: 4096\n"


@pytest.fixture
def config(tmp_path):
    def config(text, *args, code=0, task="config"):
        (tmp_path / "hosts.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        ran = gpubox(task, "--inventory", "hosts.yml", "--host", "box", "--json", *args, code=code, cwd=tmp_path)
        return ran.err if code else ran.json

    return config


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# 注释：“机器”\t一台\n" + CLEAN.replace("9000", '"9000"  # 端口：九千'),
        "---\ndefaults:\ngroups:\n" + CLEAN + "    model:\n    network: {}\n",
        "x-base: &base {port: 1, max_context: 4096}\nhosts:\n  box: {ssh: {user: me}, serve: {<<: *base, port: 9000}}",
    ],
)
def test_forms_that_mean_the_same(config, text):
    assert config(text) == config(CLEAN)


@pytest.mark.parametrize(
    "text, said",
    [
        (CLEAN.replace("      port", "\tport"), "hosts.yml:5: has a tab"),
        (CLEAN.replace("port: ", "port："), "full-width colon"),
        (CLEAN.replace("max_context: ", "max_context："), "full-width colon"),
        (CLEAN.replace("me}", "me，port: 22}"), "full-width comma"),
        (CLEAN.replace("me", "“me”"), "curly quote"),
        (CLEAN.replace("      port", "\u3000\u3000port"), "full-width space"),
        (CLEAN.replace("user: me", "user:\xa0me"), "no-break space"),
        (CLEAN.replace("user: me", "user:me"), "needs a space"),
        (
            CLEAN.replace("max_context", "max-context"),
            "hosts.yml:6: unknown key serve.max-context; did you mean max_context?",
        ),
        (CLEAN.replace("hosts", "host"), "did you mean hosts?"),
        (CLEAN + "    max_context: 1\n", "serve.max_context"),
        (CLEAN + "      port: 1\n", "hosts.yml:7: the key port is repeated"),
        (CLEAN + "  other: {serve: {prot: 1}}\n", "did you mean port?"),
        (CLEAN + "groups: {g: {hosts: [], servve: {}}}\n", "did you mean serve?"),
        (CLEAN.replace("9000", "70000"), "hosts.yml:5: serve.port cannot be '70000': expected int <= 65535"),
        (CLEAN.replace("4096", "300000"), "hosts.yml:6: serve.max_context: the engine would reject"),
        (CLEAN + "    build: {archives: [{url: 'https://a.test/b.tar'}]}\n", "missing required field sha256"),
        (CLEAN + "    build: {archives: [{url: 'https://a.test/b.tar', sha256: abc}]}\n", "expected a SHA-256"),
        (CLEAN + "    build: {archives: [{url: 'https://***@a.test/b.tar'}]}\n", "where gpubox masked a secret"),
        (CLEAN.replace("user: me", "password: hunter2"), "GPUBOX_SSH_PASSWORD"),
        (CLEAN + '      extra_args: [--model-id, "a\\nb"]\n', "line break"),
        (CLEAN + "      profile: fats\n", "did you mean fast?"),
        (CLEAN + "    model: {sha256: abc}\n", "64 hex digits"),
        (CLEAN + "    model: {file: ../x.ninfer}\n", "without .."),
        (CLEAN + "    recipe: ninfr\n", "did you mean ninfer?"),
        (("# 中文\n" + CLEAN).encode("gbk"), "save it as UTF-8"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("- box\n", "must be a section"),
        pytest.param("#" * 1_000_001, "1 MB", id="big"),
        pytest.param("[" * 5000, "hosts.yml", id="deep"),
        ("x-a: &a [*a]\n", "aliases"),
        pytest.param(
            "x-0: &n0 [lol]\n" + "".join(f"x-{n + 1}: &n{n + 1} [{f'*n{n},' * 9}]\n" for n in range(12)),
            "1 MB",
            id="bomb",
        ),
    ],
)
def test_a_slip_exits_2_with_its_cause(config, text, said):
    err = config(text, "--set", "ssh.address=127.0.0.1", "--set", "ssh.port=1", code=2, task="provision")
    assert said in err and "hunter2" not in err


def test_output_is_utf_8_whatever_the_locale(tmp_path):
    ran = gpubox("config", "--set", "model.dir=~/模型", env={"PYTHONIOENCODING": "ascii"}, cwd=tmp_path)
    assert yaml.safe_load(ran.out)["model"]["dir"] == "~/模型"


def test_layers_and_paths(config, tmp_path):
    text = """
    defaults: {serve: {port: 1, max_context: 1000, host: a, devices: 1}, ssh: {identity_file: keys/id}}
    groups: {g: {hosts: [box], serve: {port: 2, max_context: 2000, host: b}}}
    hosts: {box: {serve: {port: 3, max_context: 3000}, source: {ref: 1.10}}}
    """
    shown = config(text, "--set", "serve.port=4")
    assert [shown["serve"][key] for key in ("devices", "host", "max_context", "port")] == [[1], "b", 3000, 4]
    assert (shown["ssh"]["address"], shown["ssh"]["identity_file"]) == ("box", str(tmp_path / "keys/id"))
    assert shown["source"]["ref"] == "1.10"


def test_another_recipe_leaves_out_this_ones_settings(config):
    shown = config(CLEAN, "--recipe", "paddleocr-vl")
    assert (shown["ssh"]["user"], shown["serve"]["port"]) == ("me", 8185)


@pytest.mark.parametrize(
    "host, ssh",
    [
        ("u@192.0.2.1:2222", ("192.0.2.1", "u", 2222)),
        ("[2001:db8::1]:22", ("2001:db8::1", None, 22)),
        ("root@192.168.50.10", ("192.168.50.10", "root", None)),
        ("192.168.50.10", ("192.168.50.10", "ocadmin", None)),
    ],
)
def test_host_forms(host, ssh):
    shown = gpubox("config", "--json", "--host", host, cwd=CHECKOUT).json["ssh"]
    assert (shown["address"], shown["user"], shown["port"]) == ssh


def test_the_defaults_are_the_runbooks(tmp_path):
    assert gpubox("render", "--command", cwd=tmp_path).out == (
        "CUDA_DEVICE_ORDER=PCI_BUS_ID "
        "~/NInfer-V100-Duo/build-v100-duo/apps/ninfer-serve ~/ninfer_models/qwen3_8_27b_nvfp4.ninfer "
        "--tp 2 --devices 0,1 --host 0.0.0.0 --port 8080 --max-context 8192\n"
    )
    model = gpubox("config", "--json", cwd=tmp_path).json["model"]
    assert (model["size"], model["sha256"][:8], model["revision"][:8]) == (23719715844, "74d2c571", "a107ba1b")


@pytest.mark.parametrize("change", ["repo=a/b", "file=b.ninfer", "revision=main"])
def test_the_pins_never_apply_to_another_file(config, change):
    model = config("", "--set", f"model.{change}")["model"]
    assert model["size"] is None and model["sha256"] is None


def test_the_smaller_model_is_one_setting_away(config):
    assert config("", "--set", "model.preset=gsq")["model"]["sha256"] == PRESETS["gsq"].sha256


@pytest.mark.parametrize(
    "flags, said",
    [
        ("--spec mtp", "requires --draft-tokens"),
        ("--spec mtp --draft-tokens 6", "from 1 to 5"),
        ("--spec none", "dflash or dflash2 or mtp"),
        ("--spec dflash --draft-tokens 3", "not for this model"),
        ("--spec dflash2 --draft-tokens 3", "--lm-head-draft"),
        ("--lm-head-draft", "require --spec"),
        ("--kv-capacity 4096", "at least --max-context"),
        ("--kv-capacity 16384", "usable range"),
        ("--kv-capacity lots", "a number or auto"),
        ("--prefill-chunk 100", "multiple of 128"),
        ("--rope yarn --vision", "neither vision"),
        ("--rope yarn --yarn-factor 5", "at most 1048576"),
        ("--temperature nan", "0.0 to 2.0"),
        ("--model-id", "takes a value"),
        ("--kv-dtype=int8", "separate argument"),
        ("--greddy", "did you mean --greedy?"),
        ("--tp 1", "serve.devices"),
        ("--port 1", "serve.port"),
        ("--api-key hunter2", "GPUBOX_API_KEY"),
    ],
)
def test_flags_that_the_engine_would_reject(config, flags, said):
    err = config("", "--set", f"serve.extra_args={flags}", code=2)
    assert said in err and "hunter2" not in err


@pytest.mark.parametrize(
    "setting, said",
    [
        *[
            (f"serve.extra_args={spelling}", "block size of 16")
            for spelling in (
                "--block-size 64",
                "--block-size=32",
                "--block_size 64",
                "--block 64",
                "['--block-size 64']",
                "--block-size 16 --bl=8",
            )
        ],
        ("serve.block_size=64", "block size of 16"),
        ("serve.extra_args=--config x.yaml", "unchecked"),
        ("serve.extra_args=--enable-chunked-prefill", "does not support"),
        ("serve.extra_args=--max-num-seqs 512", "serve.max_num_seqs"),
        ("serve.extra_args=--cache-queue-port=8185", "must differ"),
        ("serve.max_num_seqs=257", "<= 256"),
        ("serve.max_model_len=8", ">= 16"),
        ("serve.max_num_batched_tokens=8192", "must be from 16384"),
        ("serve.gpu_memory_utilization=1.5", "<= 1"),
        ("serve.queue_port=8185", "must differ"),
        ("serve.environment.FD_API_KEY=k", "/config-info"),
        ("model.dir=/my models", "does not quote"),
        ("fastdeploy.package=FastDeploy", "another project"),
    ],
)
def test_what_fastdeploy_would_reject(config, setting, said):
    assert said in config("", "--recipe", "paddleocr-vl", "--set", setting, code=2)


def test_the_ocr_command_is_the_reports_with_the_block_size(config):
    shown = config(
        "",
        "--recipe",
        "paddleocr-vl",
        "--command",
        "--set",
        "serve.extra_args=--block-size=16 --workers 2",
        task="render",
    )
    words = shlex.split(shown["command"])
    assert "PADDLE_XCCL_BACKEND=iluvatar_gpu" in words and "LD_PRELOAD=/usr/local/corex/lib64/libcuda.so.1" in words
    assert " ".join(words).endswith(
        "--port 8185 --metrics-port 8186 --engine-worker-queue-port 8187 --max-model-len 16384 "
        "--max-num-batched-tokens 16384 --gpu-memory-utilization 0.8 --max-num-seqs 256 --block-size 16 --workers 2"
    )


@pytest.mark.parametrize("path", sorted((CHECKOUT / "inventories").glob("*.yml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    for host in yaml.safe_load(path.read_text("utf-8")).get("hosts", ["example"]):
        assert "ExecStart=" in gpubox("render", "--inventory", path, "--host", host).out

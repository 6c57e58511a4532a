"""Finding recipes, choosing one by --model, and naming instances, through the real command."""

import re

import msgspec
import pytest
import yaml

from gpubox.registry import RECIPES
from tests.cli import gpubox
from tests.lab.system import CHECKOUT

HEAD = "from gpubox.api import *\nfrom gpubox.recipes.ninfer import Ninfer\n"
SUBCLASS = f"{HEAD}class Mine(Ninfer):\n    greeting: str = 'hi'\n"


def with_steps(step):
    return f"{HEAD}class Mine(Ninfer):\n    def steps(self, host):\n        return [*super().steps(host), {step}]\n"


@pytest.fixture
def run(tmp_path):
    def run(*args, inventory="", code=0, **files):
        (tmp_path / "inv").mkdir(exist_ok=True)
        for name, text in {"hosts.yml": inventory, **{f"{name}.py": text for name, text in files.items()}}.items():
            (tmp_path / "inv" / name).write_text(text, "utf-8")
        return gpubox(*args, "--inventory", "inv/hosts.yml", code=code, cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    "args, imported",
    [
        ("render", {"ninfer"}),
        ("render --recipe paddleocr-vl", {"paddleocr_vl"}),
        ("render --model a/b-GGUF", {"llama_cpp"}),
        ("render --model a/b", {"llama_cpp", "vllm"}),
        ("provision --host 127.0.0.1:1 --model a/b:Q4_0", {"llama_cpp"}),
        ("--help", {"ninfer", "paddleocr_vl", "llama_cpp", "vllm"}),
    ],
)
def test_a_run_imports_only_the_recipes_that_it_names(tmp_path, args, imported):
    said = gpubox(*args.split(), env={"PYTHONPROFILEIMPORTTIME": 1}, cwd=tmp_path, code=None).err
    assert set(re.findall(r"gpubox\.recipes\.(\w+)\.settings", said)) == imported


def test_a_subclass_keeps_its_parents_name_template_and_layers(run, tmp_path):
    inventory = "defaults: {recipe: ninfer, serve: {port: 9000}}\nhosts: {a: , b: {recipe: mine.py, greeting: hello}}"
    shown = run(
        "config", "--json", "--host", "b", inventory=inventory, mine="\ufeff" + SUBCLASS.replace("\n", "\r\n")
    ).json
    assert (shown["recipe"], shown["instance"]) == (str(tmp_path / "inv/mine.py"), "ninfer")
    assert (shown["serve"]["port"], shown["greeting"]) == (9000, "hello")
    units = [
        run("render", *args, inventory=inventory).out
        for args in (["--host", "a"], ["--host", "b"], ["--recipe", "mine.py"], ["--recipe", "inv/mine.py"])
    ]
    assert len(set(units)) == 1 and "NInfer V100 Duo" in units[0]
    (tmp_path / "inv/ninfer.service.j2").write_text("ExecStart={{ argv[1] }}\n")
    assert run("render", "--recipe", "mine.py").out.startswith("ExecStart=/home/ocadmin/ninfer_models/")

    (tmp_path / "inv/ninfer.service.j2").write_text("[Service]\nEnvironmentFile=/etc/mine\nExecStart={{ argv[0] }}")
    unit = run("render", "--recipe", "mine.py", "--set", "serve.environment.A=1").out
    assert unit.index("/etc/mine") < unit.index("\nEnvironmentFile=/var/lib/gpubox/")  # the later file wins


@pytest.mark.parametrize(
    "text, said",
    [
        (f"{HEAD}class Mine(Ninfer)\n", "mine.py:3: expected ':'"),
        (f"{HEAD}\nimport absent_module\n", "mine.py:4: ModuleNotFoundError"),
        (f"{HEAD}raise SystemExit(0)\n", "mine.py:3: SystemExit"),
        (HEAD, "defines none"),
        (f"{SUBCLASS}    name = 'My Box'\n", "mine.py: the recipe's name cannot be 'My Box'"),
        (f"{SUBCLASS}class Other(Mine): pass\n", "defines Mine and Other"),
        (with_steps("Packages('x', nope)"), "mine.py:5: NameError"),
        (with_steps("Packages('x', 'htop')"), "mine.py:5: ValueError: the step x takes a list"),
        (with_steps("Packages('x', ['-oAPT::x=1'])"), "Debian package names"),
        (with_steps("File('x', '/etc/x', '', mode=644)"), "such as 0o644"),
        (with_steps("File('x', 'etc/x', '')"), "starts with / or ~/"),
        (with_steps("Shell('x', 'true', '')"), "both a command to run and a check"),
        (with_steps("Packages('tools', ['htop'])"), "the name tools is taken"),
        (with_steps("Packages('../x', ['htop'])"), "a name of letters"),
        (
            with_steps("Packages('x', ['htop'], needs=[Packages('y', ['mc'])])"),
            "needs y, which does not come before it",
        ),
        (with_steps("Packages('x', ['htop'], needs=['tools'])"), "takes the steps themselves"),
        (f"{HEAD}class Mine(Recipe):\n    def steps(self, host): return []\n", "one Service"),
    ],
)
def test_a_file_that_does_not_load_exits_2_with_its_line(run, text, said):
    assert said in run("provision", "--host", "127.0.0.1:1", "--recipe", "mine.py", mine=text, code=2).err


def test_an_engines_routes_are_checked(run):
    engine = 'class Own(Engine):\n    routes = Routes(queued=["/it\'s"])\n'
    steps = "[Service('service', Own(host, Serve(), host.home, runs=None))]"
    text = f"{HEAD}{engine}class Mine(Recipe):\n    def steps(self, host): return {steps}\n"
    assert "which is not METHOD /PATH" in run("render", "--recipe", "mine.py", mine=text, code=2).err


def test_a_missing_file_is_told_with_the_inventorys_line(run):
    assert "hosts.yml:2: there is no recipe file" in run("config", inventory="defaults:\n  recipe: x.py", code=2).err


def test_a_strangers_package_registers_as_ours_do(tmp_path):
    (tmp_path / "stranger.py").write_text(f"{SUBCLASS}    name = 'theirs'\n")
    (tmp_path / "stranger-1.dist-info").mkdir()
    (tmp_path / "stranger-1.dist-info/METADATA").write_text("Name: stranger\nVersion: 1\n")
    (tmp_path / "stranger-1.dist-info/entry_points.txt").write_text(
        "[gpubox.recipes]\ntheirs = stranger:Mine\nbroken = absent:X\n"
    )
    options = {"env": {"PYTHONPATH": tmp_path}, "cwd": tmp_path}
    assert gpubox("config", "--json", "--recipe", "theirs", **options).json["instance"] == "theirs"
    assert "/var/lib/gpubox/theirs/" in gpubox("render", "--recipe", "theirs", **options).out
    assert "theirs: " in gpubox("provision", "--help", **options).out
    assert (
        "the recipe broken (absent:X): ModuleNotFoundError"
        in gpubox("config", "--recipe", "broken", code=2, **options).err
    )


PIN = {"repo": "a/b", "sha256": "0" * 64}


@pytest.mark.parametrize(
    "recipe, model, hubs",
    [
        ("ninfer", {}, "hf-mirror.com huggingface.co"),
        ("ninfer", {"preset": "gsq"}, "hf-mirror.com huggingface.co"),
        ("ninfer", {"revision": "main"}, "huggingface.co"),
        ("llama-cpp", {"repo": "a/b"}, "huggingface.co"),
        ("llama-cpp", {**PIN, "file": "m.gguf"}, "hf-mirror.com huggingface.co"),
        ("llama-cpp", {**PIN, "quant": "Q8_0"}, "huggingface.co"),
        ("llama-cpp", {**PIN, "file": "m-00001-of-00002.gguf"}, "huggingface.co"),
        ("llama-cpp", {**PIN, "file": "m.gguf", "mmproj": "p.gguf"}, "huggingface.co"),
        ("llama-cpp", {"repo": "a/b", "endpoints": ["https://hf-mirror.com"]}, "hf-mirror.com"),
        ("paddleocr-vl", {}, "huggingface.co modelscope.cn"),
    ],
)
def test_a_mirror_serves_only_pinned_files_unless_it_is_named(recipe, model, hubs):
    settings = msgspec.convert({"model": model}, RECIPES[recipe])
    assert settings.model.hubs == [f"https://{hub}" for hub in hubs.split()]


def test_model_overrides_the_defaults_recipe_and_keeps_its_mirrors():
    china = CHECKOUT / "inventories/china.yml"
    ran = gpubox("config", "--json", "--host", "box", "--inventory", china, "--model", "hf.co/a/B-GGUF:Q8_0")
    shown, written = ran.json, yaml.safe_load(china.read_text("utf-8"))["defaults"]
    assert (shown["recipe"], shown["model"]["repo"], shown["model"]["quant"], ran.err) == (
        "llama-cpp",
        "a/B-GGUF",
        "Q8_0",
        "",
    )
    for section in ("network", "cuda", "model"):
        assert {key: shown[section][key] for key in written[section]} == written[section]


@pytest.mark.parametrize(
    "inventory, args, said",
    [
        ("", "--model a/b --recipe ninfer", "--recipe is ninfer"),
        ("", "--model a/b --set recipe=ninfer", "--recipe is ninfer"),
        ("hosts: {box: {recipe: ninfer}}", "--model a/b", "the recipe of box is ninfer"),
        ("groups: {g: {hosts: [box], recipe: paddleocr-vl}}", "--model a/b", "the recipe of box is paddleocr-vl"),
        ("", "--model b", "OWNER/NAME"),
        ("", "--model ./data/m.gguf", "model.path"),
        ("", "--recipe llama-cpp", "say which model"),
        ("", "--model a/b --set serve.extra_args=-c", "serve.max_context"),
        ("", "--model a/b --set serve.extra_args=--n_gpu_layers", "serve.gpu_layers"),
        ("", "--model a/b --set serve.extra_args=--api-key=hunter2", "GPUBOX_API_KEY"),
        ("", "--model a/b --set serve.extra_args=--fit", "in silence"),
        ("", "--model a/b --set serve.extra_args=--threads=4", "separate argument"),
        ("", "--model a/b --set serve.environment.LLAMA_API_KEY=hunter2", "GPUBOX_API_KEY"),
        ("", "--model a/b --set serve.devices=0,0", "named twice"),
        ("", "--model a/b --set serve.gpu_layers=most", "all, or a number"),
        ("", "--model a/b --set serve.model_name=a,b", "no comma"),
        ("", "--model a/b --set model.file=m.bin", ".gguf"),
        *(
            ("", f"--set instance={name}", "up to 64 of a-z")
            for name in ("A", "1a", "a_b", "../a", "a.b", "a@b", "ninfer-watch", "a" * 65)
        ),
    ],
)
def test_what_cannot_be_meant_exits_2(run, inventory, args, said):
    err = run("render", "--host", "box", *args.split(), inventory=inventory, code=2).err
    assert said in err and "hunter2" not in err


@pytest.mark.parametrize(
    "written, args, named",
    [
        ("{repo: a/b, quant: Q8_0}", "--model a/b", {"repo": "a/b", "quant": "Q8_0"}),
        ("{repo: a/b, quant: Q8_0}", "--set model.file=x.gguf", {"repo": "a/b", "file": "x.gguf"}),
        ("{repo: a/b, file: x.gguf, size: 3}", "--model a/b:F16", {"repo": "a/b", "quant": "F16"}),
        ("{repo: a/b, file: x.gguf, size: 3, revision: v}", "--model c/d", {"repo": "c/d"}),
        ("{repo: a/b, revision: v}", "--model a/b:F16", {"repo": "a/b", "quant": "F16", "revision": "v"}),
        ("{path: /m.gguf}", "--model a/b", {"repo": "a/b"}),
    ],
)
def test_a_later_way_of_naming_the_model_displaces_an_earlier(run, written, args, named):
    inventory = f"hosts: {{box: {{recipe: llama-cpp, model: {written}}}}}"
    model = run("config", "--json", "--host", "box", *args.split(), inventory=inventory).json["model"]
    assert {key: model[key] for key in ("repo", "quant", "file", "path", "size", "revision") if model[key]} == named


SSH_CONFIG = (
    "Host alias\n HostName 127.0.0.1\n Port 1\nHost behind\n HostName 127.0.0.1\n Port 1\n ProxyJump 127.0.0.1:2\n"
)


@pytest.mark.parametrize(
    "second, same",
    [
        ("{ssh: {address: 127.0.0.1, port: 1, user: other}}", True),
        ("{ssh: {address: alias}}", True),
        ("{ssh: {address: alias}, recipe: paddleocr-vl, instance: ninfer}", True),
        ("{ssh: {address: alias}, instance: second}", False),
        ("{ssh: {address: alias}, recipe: paddleocr-vl}", False),
        ("{ssh: {address: 127.0.0.1, port: 2}}", False),
        ("{ssh: {address: behind}}", False),
    ],
)
def test_two_entries_for_one_server(run, tmp_path, second, same):
    (tmp_path / "config").write_text(SSH_CONFIG)
    inventory = "defaults: {ssh: {config_file: ../config}}\nhosts:\n  a: {ssh: {address: 127.0.0.1, port: 1}}\n"
    inventory += f"  b: {second}\n"
    both = run("status", "--host", "a,b", inventory=inventory, code=2 if same else 4)
    one = run("status", "--json", "--host", "a", inventory=inventory, code=4)
    assert ("the setting instance" in both.err) == any("a and b" in text for text in one.host["warnings"]) == same

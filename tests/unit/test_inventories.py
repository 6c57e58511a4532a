"""Several inventory files, and other people's, through the command."""

import os
import re
import shlex

import pytest
import yaml

from gpubox.registry import DEFAULT, RECIPES
from gpubox.settings.inventory import Inventory
from gpubox.settings.layers import parse_overrides
from gpubox.settings.save import Saver
from gpubox.settings.secrets import Secrets
from tests.cli import gpubox
from tests.lab.system import CHECKOUT, write

FILES = {
    "team/a.yml": "defaults: {ssh: {user: a, identity_file: key}, serve: {port: 1}}\n"
    "hosts:\n  one: {serve: {port: 2}}\n  two:",
    "b.yml": "defaults: {ssh: {user: b}, serve: {port: 3}}\nhosts:\n  one:\n  three: {}",
    "bad.yml": "hosts:\n  one:\n    serve: {port: x}",
}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, FILES)
    return tmp_path


def config(folder, *paths, host="one", **options):
    flags = [word for path in paths for word in ("--inventory", path)]
    return gpubox("config", "--json", "--host", host, *flags, cwd=folder, **options)


def test_files_are_merged_before_the_layers_apply(folder):
    shown = config(folder, "team/a.yml", "b.yml").json
    assert (shown["ssh"]["user"], shown["serve"]["port"]) == ("b", 2)
    assert shown["ssh"]["identity_file"] == str(folder / "team/key")
    assert config(folder, "b.yml", "team/a.yml").json["ssh"]["user"] == "a"


@pytest.mark.parametrize("paths", [("team/a.yml", "bad.yml"), ("bad.yml", "b.yml")])
def test_an_error_names_the_file_with_the_bad_value(folder, paths):
    assert config(folder, *paths, code=2).err.startswith("error: bad.yml:3: serve.port")


def test_the_readmes_advice_keeps_the_users_login():
    [advice] = re.findall(r"add `(--inventory inventories/china.*?)`", (CHECKOUT / "README.md").read_text("utf-8"))
    [host] = yaml.safe_load((CHECKOUT / "inventories/hosts.yml").read_text())["hosts"]
    shown = gpubox("config", "--json", "--host", host, *shlex.split(advice), cwd=CHECKOUT).json
    assert shown["ssh"]["user"] == "ocadmin" and "tsinghua" in shown["network"]["apt_mirror"]


def test_the_variable_names_them_unless_a_flag_does(folder):
    env = {"GPUBOX_INVENTORY": os.pathsep.join([str(folder / "team/a.yml"), str(folder / "b.yml")])}
    assert config("/", env=env).json == config(folder, "team/a.yml", "b.yml").json
    assert config(folder, "b.yml", env=env).json["serve"]["port"] == 3
    assert "GPUBOX_INVENTORY: lost.yml does not" in config(folder, env={"GPUBOX_INVENTORY": "lost.yml"}, code=2).err


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("hosts: {a: , b: }\ngroups: {g: {hosts: [c]}}", ["a", "b", "c"]),
        ("hosts: {a: , all: }", ["all"]),
        ("hosts: {a: , b: }\ngroups: {all: {hosts: [b]}}", ["b"]),
    ],
)
def test_all_is_every_host_unless_an_entry_has_that_name(tmp_path, text, hosts):
    closed = re.sub(r"(\w+): (?=[,}])", lambda at: f"{at[0]}{{instance: {at[1]}}}", text)
    write(tmp_path, {"inventories/hosts.yml": f"defaults: {{ssh: {{address: 127.0.0.1, port: 1}}}}\n{closed}"})
    ran = gpubox("status", "--json", "--host", "all", cwd=tmp_path, code=4)
    assert [host["host"] for host in ran.json["hosts"]] == hosts


def test_all_of_nothing_is_refused(tmp_path):
    assert "has no hosts" in gpubox("config", "--host", "all", cwd=tmp_path, code=2).err


@pytest.mark.parametrize(
    "text",
    [
        "[gpus]\ngpu1\ngpu2\n",
        "; our rack\r\n[gpus]\r\ngpu[1:4] ansible_user=me\r\n\r\n[gpus:vars]\r\nx=1\r\n",
        "gpu1 ansible_host=192.0.2.1\n",
        "---\nall:\n  children:\n    gpus:\n      hosts:\n        gpu1:\n",
        "gpu-nodes:\n  # ours\n  hosts:\n    gpu1:\n",
        '{"all": {"hosts": {"gpu1": {"ansible_host": "192.0.2.1"}}}}',
    ],
)
def test_an_ansible_inventory_is_named_and_our_form_is_shown(tmp_path, text):
    write(tmp_path, {"hosts": text})
    said = config(tmp_path, "hosts", code=2).err
    assert "hosts is an Ansible inventory" in said
    write(tmp_path, {"ours.yml": said[said.index("defaults:") :]})
    assert config(tmp_path, "ours.yml", host="rack1").json["ssh"]["user"] == "ocadmin"


def test_a_slip_in_our_own_form_is_not_called_ansibles(tmp_path):
    write(tmp_path, {"a.yml": "# ansible_host: was here\nhost:\n  gpu1:\n", "b.yml": "hosts: {a: {ansible_host: x}}"})
    assert "did you mean hosts?" in config(tmp_path, "a.yml", code=2).err
    assert "that is Ansible's" in config(tmp_path, "b.yml", code=2).err


@pytest.mark.parametrize(("host", "saved_in"), [("two", "team/a.yml"), ("one", "b.yml"), ("new", "b.yml")])
def test_save_chooses_the_last_file_that_has_the_host(folder, host, saved_in):
    paths = [folder / "team/a.yml", folder / "b.yml"]
    entry = Inventory(paths, RECIPES.find, DEFAULT).entry(host, "", parse_overrides(["serve.port=9"]))
    draft = Saver(lambda: Inventory(paths, RECIPES.find, DEFAULT), [host], Secrets(), False).draft([(entry, ())])
    assert list(draft.changes) == [folder / saved_in]
    assert yaml.safe_load(draft.inventory.texts[folder / saved_in])["hosts"][host] == {"serve": {"port": 9}}


def test_a_later_files_model_displaces_an_earlier_ones(tmp_path):
    own = "hosts: {one: {recipe: llama-cpp, model: {path: /old.gguf}}}"
    write(tmp_path, {"a.yml": own, "b.yml": "hosts: {one: {model: {repo: o/new, quant: Q8_0}}}"})
    shown = config(tmp_path, "a.yml", "b.yml").json["model"]
    assert (shown["path"], shown["repo"]) == (None, "o/new")


@pytest.mark.parametrize(
    "text",
    [
        "defaults: {serve: {port: 9001}}\nhosts: {one: {recipe: llama-cpp}}",
        "groups: {g: {hosts: [one], serve: {port: 9001}}}\nhosts: {one: {recipe: paddleocr-vl}}",
        "defaults: {recipe: paddleocr-vl, serve: {port: 9001}}",
    ],
)
def test_the_china_file_leaves_any_recipes_settings_as_they_are(tmp_path, text):
    write(tmp_path, {"mine.yml": text})
    shown = config(tmp_path, CHECKOUT / "inventories/china.yml", "mine.yml").json
    assert shown["serve"]["port"] == 9001 and "tsinghua" in shown["network"]["apt_mirror"]


CURL = "curl -H 'A: b' -d \"text=GPU：#ops\" https://hook.test/t0ken"


@pytest.mark.parametrize(
    "written",
    [
        "curl https://hook.test/t0ken",
        "[command: curl https://hook.test/t0ken]",
        "\n    command:curl https://hook.test/t0ken",
        "\n    command:curl https://hook.test/t0ken -H 'A: b'",
        "\n    command: |\n      curl https://hook.test/t0ken",
    ],
)
def test_a_mistyped_alert_command_is_not_repeated(tmp_path, written):
    write(tmp_path, {"a.yml": f"defaults:\n  alerts: {written}\n"})
    said = config(tmp_path, "a.yml", code=2).text
    assert "a.yml:2: expected alerts: {command: TEXT}" in said and "t0ken" not in said


def test_an_alert_command_is_taken_as_it_is_typed(tmp_path):
    assert parse_overrides([f"alerts.command={CURL} # x"]) == {"alerts": {"command": f"{CURL} # x"}}
    write(tmp_path, {"a.yml": "defaults: {alerts: {command: echo GPU：告警}}"})
    assert config(tmp_path, "a.yml").json["alerts"] == {"command": "***"}

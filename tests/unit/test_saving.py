"""--save, on inventories as people write them."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from gpubox.onhost.runtime.errors import Failure
from gpubox.registry import DEFAULT, RECIPES
from gpubox.settings import document
from gpubox.settings.editing import edited, without_nulls
from gpubox.settings.inventory import Inventory
from gpubox.settings.layers import merge, parse_overrides
from gpubox.settings.save import Saver, write
from gpubox.settings.secrets import Secrets

TEXT = """\
# Our boxes
---
x-fast: &fast  # for the V100s
    profile: fast
    extra_args:
      - "--seed"
      - '010'

hosts:
    b:  # 机房
        serve:
            port: 9000  # the firewall's
        ssh: {port: 22}

    # The first one
    a: &box
        serve: *fast
    c: *box
    101:
# the end
"""


def test_all_but_the_new_lines_stays_as_it_was():
    changes = {
        "b": {"serve": {"port": 1, "extra_args": ["-b", "8"]}, "network": {"connections": 2}},
        "d": {"instance": "x"},
    }
    expected = TEXT.replace("9000  #", "1  #").replace(
        "firewall's\n", "firewall's\n            extra_args: [-b, '8']\n"
    )
    expected = expected.replace("22}\n", "22}\n        network:\n            connections: 2\n")
    assert edited(TEXT, {"hosts": changes}) == expected.replace("# the end", "    d:\n        instance: x\n# the end")


@pytest.mark.parametrize(
    "old, value, new",
    [
        ("x:\n    - 1  # why\n    - 2\n\n# b is spare\n", [3], "# why\n  x: [3]\n\n# b is spare\n"),
        ("y: 1\n  x: 2\n# b is spare\n", None, "y: 1\n# b is spare\n"),
    ],
)
def test_comments_outlast_the_value_that_they_stood_by(old, value, new):
    assert edited(f"a:\n  {old}b: 1\n", {"a": {"x": value}}) == f"a:\n  {new}b: 1\n"


def test_comments_in_a_flow_mapping_are_kept():
    text = edited("a: {\n  x: {y: 1},  # where\n  z: {y: 1}  # why\n  }\n", {"a": {"z": {"y": 2}}})
    assert yaml.safe_load(text) == {"a": {"x": {"y": 1}, "z": {"y": 2}}} and "# where" in text and "# why" in text


@pytest.mark.parametrize("host", ["a", "c", "101"])
def test_what_shares_an_anchor_is_not_changed_with_it(host):
    text = edited(TEXT, {"hosts": {host: {"serve": {"port": 1}}}})
    old, new = ({str(name): entry for name, entry in yaml.safe_load(each)["hosts"].items()} for each in (TEXT, text))
    assert new == old | {host: {"serve": {**(old[host] or {}).get("serve", {}), "port": 1}}}
    assert all(word in text for word in "&fast *fast &box *box V100s 机房 first end".split())


@pytest.mark.parametrize("text", ["", "# nothing yet", "---\n", "hosts:\n", "hosts: {}\n", "hosts:\n  a:"])
def test_an_inventory_with_nothing_in_it(text):
    saved = edited(text, {"hosts": {"a": {"instance": "x"}}})
    assert yaml.safe_load(saved) == {"hosts": {"a": {"instance": "x"}}} and saved.count("#") == text.count("#")


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_its_line_ends_and_byte_order_mark_stay(end):
    assert edited(f"\ufeff# a{end}b: 1{end}# c{end}", {"b": 2}) == f"\ufeff# a{end}b: 2{end}# c{end}"


ODD = """\
x-port: &port 9000   # ours
x-base: &base {serve: { port : *port, extra_args: [ a,b ] , }, network: ~}
hosts:
  a: &a
      <<: *base
      alerts:
        command: >-
          curl # no comment
          URL

      gateway:
        names: &names
        - one # first
        - two
  "b":  *a
  c: {ssh: , gateway: {names: *names, tls: auto}}
  d:
    serve:
      # port: 1
    ssh: &ssh {port: 22}
  e: {ssh: *ssh}"""


@pytest.mark.parametrize(
    "changes, old, new",
    [
        ({"x-base": {"serve": {"port": 1}}}, "&base {", "{<<: &base {"),
        ({"hosts": {"c": {"gateway": {"tls": {"key": "/k"}}}}}, "tls: auto", "tls: {key: /k}"),
        ({"hosts": {"c": {"gateway": {"tls": None}}}}, ", tls: auto", ""),
        ({"hosts": {"b": {"instance": "x"}}}, " *a\n", " {<<: *a, instance: x}\n"),
        ({"hosts": {"d": {"serve": {"port": 2}}}}, "serve:\n", "serve:\n      port: 2\n"),
        ({"hosts": {"e": {"instance": "x"}}}, "*ssh}", "*ssh, instance: x}"),
    ],
)
def test_no_other_character_changes(changes, old, new):
    expected = ODD.replace(old, new)
    if "x-base" in changes:
        expected = expected.replace("~}", "~}, serve: {port: 1, extra_args: [a, b]}}")
    assert edited(ODD, changes) == expected


@pytest.mark.parametrize("text", [TEXT, ODD, ODD.replace("\n", "\r\n")], ids=["tidy", "odd", "crlf"])
def test_any_change_reads_back_with_every_comment(text):
    keys = ["serve.port", "serve.extra_args", "ssh.port", "gateway.names", "gateway.tls", "gateway.tls.key", "instance"]
    old = document.parse(text, "old")
    for seed in range(60):
        chance, changes = random.Random(seed), {}
        for host in chance.sample([*map(str, old["hosts"]), "new"], 2):
            for key in chance.sample(keys, 2):
                value = chance.choice(["null", "a: #b", ["x", "-y"], None])
                for name in reversed(["hosts", host, *key.split(".")]):
                    value = {name: value}
                changes = merge(changes, value)
        new = edited(text, changes)
        assert pruned(document.parse(new, "new")) == pruned(merge(old, changes)), (changes, new)
        assert all(f"# {word}" in new for word in ("ours", "first", "port", "机房", "the end") if f"# {word}" in text)


def pruned(data):
    """Without nulls and empty sections, which mean nothing."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in without_nulls(data).items() if (kept := pruned(value))}


def saver_of(path, *sets, host="a", instances=(), failed=()):
    saver = Saver(lambda: Inventory([path], RECIPES.find, DEFAULT), [host], Secrets(), False)
    inventory = saver.read_inventory()
    names = [name for name in inventory.select([host]) if name not in failed]
    saver.runs = [(inventory.entry(name, "", parse_overrides(sets)), instances) for name in names]
    return saver


def saved(tmp_path, text, *sets, **options):
    (path := tmp_path / "hosts.yml").write_text(text)
    saver_of(path, *sets, **options).save(print)
    assert os.listdir(tmp_path) == ["hosts.yml"]
    return path.read_text()


def draft(*args, **options):
    return yaml.safe_load(saved(*args, **options))["hosts"]


def test_a_setting_takes_out_those_that_it_displaces(tmp_path):
    text = "defaults: {recipe: llama-cpp}\nx-m: &m {path: /m}\nhosts: {a: {model: {path: /a}}, b: {model: *m}}"
    assert draft(tmp_path, text, "model.repo=o/n")["a"]["model"] == {"repo": "o/n"}
    assert draft(tmp_path, text, "model.repo=o/n", host="me@b")["b"]["model"] == {"path": None, "repo": "o/n"}


def test_no_secret_is_written_and_text_stays_text(tmp_path):
    sets = "network.proxy=http://u:pw@p:1", "serve.environment.HF_TOKEN=abc", "serve.environment.A='null # x: y'"
    assert draft(tmp_path, "", *sets) == {"a": {"serve": {"environment": {"A": "null # x: y"}}}}


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_the_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (real := tmp_path / "real.yml").write_text("a: 1000\n")
    real.chmod(mode)
    (link := tmp_path / "hosts.yml").symlink_to(real)
    (twin := tmp_path / "twin.yml").hardlink_to(real)
    write(link, "a: 1\r\n")
    assert link.is_symlink() and twin.read_bytes() == b"a: 1\r\n" and real.stat().st_mode & 0o777 == mode


def test_settings_that_would_mean_something_else_in_the_entry_are_refused(tmp_path):
    text = "hosts: {a: {}, b: {instance: second, ssh: {address: a}, serve: {max_context: 99}}}"
    with pytest.raises(Failure, match="cannot be saved .* would override them"):
        draft(tmp_path, text, "instance=second", "serve.port=9000", instances=["ninfer"])


def test_a_section_of_comments_and_a_word_that_becomes_a_mapping(tmp_path):
    text = "hosts:\n  a:\n    serve:\n      # port: 1\n    gateway: {tls: auto}\n"
    new = saved(tmp_path, text, "serve.port=2", "gateway.tls={certificate: /c, key: /k}")
    assert new == text.replace("serve:\n", "serve:\n      port: 2\n").replace("auto", "{certificate: /c, key: /k}")


def test_saves_at_once_lose_nothing(tmp_path):
    (path := tmp_path / "hosts.yml").write_text("hosts: {a: }")
    savers = [saver_of(path, f"serve.environment.V{number}=x") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda saver: saver.save(print), savers))
    assert len(yaml.safe_load(path.read_text())["hosts"]["a"]["serve"]["environment"]) == 8


def test_a_second_server_gets_an_entry_of_its_own(tmp_path):
    text = "defaults: {ssh: {user: me}}\nhosts:\n  a:\n    serve: {max_context: 99}\n"
    text = saved(tmp_path, text, "instance=second", "serve.port=9000")
    second = {"instance": "second", "ssh": {"address": "a"}, "serve": {"max_context": 99, "port": 9000}}
    assert yaml.safe_load(text)["hosts"] == {"a": {"serve": {"max_context": 99}}, "a-second": second}
    assert saved(tmp_path, text, "instance=second", "serve.port=9001") == text.replace("9000", "9001")
    assert draft(tmp_path, text, "recipe=llama-cpp")["a-llama-cpp"] == {"recipe": "llama-cpp", "ssh": {"address": "a"}}


@pytest.mark.parametrize("instances, entry", [([], "a"), (["ninfer"], "a-x")])
def test_an_entry_with_only_an_address_stands_for_the_server_that_its_host_has(tmp_path, instances, entry):
    hosts = draft(tmp_path, "hosts: {a: {ssh: {address: box}}}", "instance=x", instances=instances)
    assert hosts == {"a": {"ssh": {"address": "box"}}, entry: {"ssh": {"address": "box"}, "instance": "x"}}


def test_a_group_gets_what_all_its_hosts_run(tmp_path):
    text = "groups: {rack: {hosts: [a, b, c]}}\nhosts: {a: , b: {serve: {port: 1}}}\n"
    whole = text.replace("c]}", "c], serve: {port: 2}}").replace("port: 1", "port: 2")
    assert saved(tmp_path, text, "serve.port=2", host="rack") == whole
    assert draft(tmp_path, text, "serve.port=2", host="me@c")["c"] == {"serve": {"port": 2}}
    assert saved(tmp_path, text, "serve.port=2", host="rack", failed="ac") == text.replace("port: 1", "port: 2")


def test_more_hosts_do_not_mean_more_readings_of_the_inventory(tmp_path, monkeypatch):
    counts, parse = [], document.parse

    def counting(*args):
        counts[-1] += 1
        return parse(*args)

    monkeypatch.setattr(document, "parse", counting)
    for size in (3, 30):
        counts.append(0)
        saved(tmp_path, yaml.safe_dump({"hosts": {f"h{n}": {} for n in range(size)}}), "serve.port=2", host="all")
        counts[-1] -= size  # each entry's --set
    assert counts[0] == counts[1]

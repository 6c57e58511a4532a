"""--save, on inventories as people write them."""

import pytest
import yaml

from gpubox.onhost.runtime.errors import Failure
from gpubox.recipes.registry import DEFAULT, RECIPES
from gpubox.runner.keeper import Keeper, write
from gpubox.settings.editing import edited
from gpubox.settings.inventory import Inventory
from gpubox.settings.layers import parse_overrides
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
    expected = TEXT.replace("9000  #", "1     #").replace(
        "firewall's\n", "firewall's\n            extra_args: [-b, '8']\n"
    )
    expected = expected.replace("22}\n", "22}\n        network:\n            connections: 2\n")
    assert edited(TEXT, {"hosts": changes}) == expected.replace("# the end", "    d:\n        instance: x\n# the end")


@pytest.mark.parametrize(
    "old, value, new",
    [
        ("x:\n    - 1  # why\n    - 2\n\n# b is spare\n", [3], "x: [3]\n    # why\n\n# b is spare\n"),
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


def draft(tmp_path, text, *sets, host="a"):
    (path := tmp_path / "hosts.yml").write_text(text)
    entry = Inventory([path], RECIPES.find, DEFAULT).entry(host, "", parse_overrides(sets))
    return yaml.safe_load(Keeper([path], Secrets(), False).draft(entry))["hosts"]


def test_a_setting_takes_out_those_that_it_displaces(tmp_path):
    text = "defaults: {recipe: llama-cpp}\nx-m: &m {path: /m}\nhosts: {a: {model: {path: /a}}, b: {model: *m}}"
    assert draft(tmp_path, text, "model.repo=o/n")["a"]["model"] == {"repo": "o/n"}
    assert draft(tmp_path, text, "model.repo=o/n", host="me@b")["b"]["model"] == {"path": None, "repo": "o/n"}


def test_no_secret_is_written_and_text_stays_text(tmp_path):
    sets = "network.proxy=http://u:pw@p:1", "serve.environment.HF_TOKEN=abc", "serve.environment.A='null # x: y'"
    assert draft(tmp_path, "", *sets) == {"a": {"serve": {"environment": {"A": "null # x: y"}}}}


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_the_file_keeps_its_mode_and_a_link_to_it_stays_one(tmp_path, mode):
    (real := tmp_path / "real.yml").touch()
    real.chmod(mode)
    (link := tmp_path / "hosts.yml").symlink_to(real)
    write(link, "a: 1\r\n")
    assert link.is_symlink() and real.read_bytes() == b"a: 1\r\n" and real.stat().st_mode & 0o777 == mode


def test_settings_that_would_mean_something_else_in_the_entry_are_refused(tmp_path):
    with pytest.raises(Failure, match="cannot be saved .* would mean something else"):
        draft(tmp_path, "hosts: {a: {serve: {port: 9000}}}", "recipe=llama-cpp")

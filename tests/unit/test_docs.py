"""The reference pages against the code."""

import ast
import re
import sys

import msgspec
import pytest
import yaml

from gpubox.diagnosis.checks import NAMES
from gpubox.recipes import RECIPES
from gpubox.recipes.ninfer import flags as ninfer_flags
from gpubox.settings.conform import keys_of
from gpubox.tasks import namespace
from tests.lab.system import CHECKOUT


def page(name):
    return (CHECKOUT / "docs" / name).read_text("utf-8")


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_setting_is_documented_with_its_default(recipe):
    sections = dict(section.partition("\n")[::2] for section in page("settings.md").split("\n## "))
    rows = dict(re.findall(r"(?m)^\| `([a-z_.0-9]+)` \| (.*?) ?\|", sections["Every recipe"] + sections[recipe]))
    assert set(rows) == set(keys_of(RECIPES[recipe])) - {"recipe"}
    defaults = msgspec.to_builtins(RECIPES[recipe]())
    for key, written in rows.items():
        if written.startswith("`"):
            section, name = key.split(".")
            assert str(yaml.safe_load(written.strip("`"))).rstrip("…") in str(defaults[section][name]), key


def test_every_task_and_flag_is_documented():
    text = page("tasks.md")
    assert set(re.findall(r"`([a-z]+)`", "".join(re.findall(r"(?m)^\| `[a-z][^|]*", text)))) == set(
        namespace.task_names
    )
    flags = {f"--{argument.names[0]}" for task in namespace.tasks.values() for argument in task.get_arguments()}
    assert set(re.findall(r"--[a-z-]{2,}", text)) - {"--help", "--print-completion-script"} == flags


def test_every_check_and_profile_is_documented():
    assert all(f"`{name}`" in page("preflight.md") for name in NAMES)
    assert all(f"`{name}`" in page("profiles.md") for name in ninfer_flags.PROFILES)


def test_links_lead_somewhere():
    for path in [*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/*.md")]:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", path.read_text("utf-8")):
            target = path.parent / link if link else path
            assert target.exists(), (path, link)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                path,
                anchor,
            )


@pytest.mark.parametrize(
    "path", sorted((CHECKOUT / "src/gpubox/onhost").rglob("*.py")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_host_code_needs_only_python_3_8_and_its_standard_library(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 8))):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            assert (getattr(node, "module", None) or node.names[0].name).split(".")[0] in sys.stdlib_module_names

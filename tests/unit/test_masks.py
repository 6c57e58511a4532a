"""Secrets in URLs and variables."""

import pytest

from gpubox.onhost.runtime import redaction
from gpubox.settings import remembered
from gpubox.settings.layers import parse_overrides
from gpubox.settings.secrets import Secrets, redact_argument, without_secrets
from tests.cli import gpubox


@pytest.mark.parametrize(
    "url, shown, public",
    [
        ("https://me:hunter2@h/a.git", "https://***@h/a.git", "https://h/a.git"),
        ("https://hunter2@h:1/a@b", "https://***@h:1/a@b", "https://h:1/a@b"),
        ("http://me:hun@ter2@h", "http://***@h", "http://h"),
        ("ssh://me:hunter2@h/a", "ssh://***@h/a", "ssh://h/a"),
        ("https://h/a?private_token=hunter2&ref=1", "https://h/a?private_token=***&ref=1", "https://h/a?ref=1"),
        ("https://h/a?v=1&sig=hunter2", "https://h/a?v=1&sig=***", "https://h/a?v=1"),
        ("https://h/a?X-Amz-Signature=hunter2", "https://h/a?X-Amz-Signature=***", "https://h/a"),
        *(
            (same, same, same)
            for same in ('{"url":"http://a:1","mail":"x@y"}', "ssh://git@h/a", "git@h:a.git", "https://h/a@b?ref=1")
        ),
    ],
)
def test_urls(url, shown, public):
    assert (redaction.redact(url), redaction.public_url(url)) == (shown, public)


@pytest.mark.parametrize(
    "text, shown",
    [
        ("Environment=HF_TOKEN=hunter2", "Environment=HF_TOKEN=***"),
        ("DB_PASS=hunter2 KEYS_FILE=a", "DB_PASS=*** KEYS_FILE=***"),
        ("PGPASSWORD=hunter2", "PGPASSWORD=***"),
        ("-DA_BYPASS=ON DB_PASS=ON-hunter2 MY_KEY=off", "-DA_BYPASS=ON DB_PASS=*** MY_KEY=off"),
        ("  DB_PASSWORD: 'hunter 2'", "  DB_PASSWORD: '***'"),
        *((same, same) for same in ("max_tokens=5", "set HF_TOKEN; or not", 'LLAMA_API_KEY="$GPUBOX_API_KEY"')),
    ],
)
def test_variables(text, shown):
    assert redaction.redact(text) == shown


@pytest.mark.parametrize("task", ["config", "config --json", "render", "render --command", "render --json"])
@pytest.mark.parametrize(
    "recipe, url", [("ninfer", "source.url"), ("paddleocr-vl", "python.index"), ("llama-cpp", "model.endpoints")]
)
def test_offline_tasks_show_none(tmp_path, task, recipe, url):
    settings = [
        f"{url}=https://me:hunter2@h/x",
        "serve.environment.HF_TOKEN=hunter3",
        "serve.environment.https_proxy=http://a:hunter4@h",
        "serve.environment.a_Secret_b=hunter5",
        "serve.environment.OTHER=${env:MINE}",
        "serve.extra_args=" + ("--model-id" if recipe == "ninfer" else "--tag") + " ${env:MINE}",
        "model.repo=a/b",
    ]
    ran = gpubox(
        *task.split(),
        "--recipe",
        recipe,
        *(word for each in settings for word in ("--set", each)),
        cwd=tmp_path,
        env={"MINE": "hunter6"},
    )
    assert "hunter" not in ran.text and ("***" in ran.out or "secrets.env" in ran.out)


@pytest.mark.parametrize("setting", ["source.url=https://***@h/x", "serve.environment.HF_TOKEN='***'"])
def test_a_mask_that_is_pasted_back_is_refused(tmp_path, setting):
    assert "put the secret itself" in gpubox("config", "--set", setting, code=2, cwd=tmp_path).err


def test_a_bad_url_is_told_without_its_secret(tmp_path):
    assert "hunter2" not in gpubox("config", "--set", "network.proxy=socks5://me:hunter2@h", code=2, cwd=tmp_path).text


def test_a_user_name_in_a_url_is_not_masked_in_paths(tmp_path):
    settings = ("--set", "source.url=https://ocadmin@h/x", "--set", "source.dir=/home/ocadmin/x")
    assert "/home/ocadmin/x" in gpubox("config", *settings, cwd=tmp_path).out


@pytest.mark.parametrize(
    "setting, value, said",
    [
        ("source.url=https://h/${env:MINE}", "", "MINE, which is unset or empty"),
        ("source.url=https://h/${env:MINE}", "hunter\n2", "line break"),
        ("source.url=https://h/${env:my name}", "hunter2", "expected ${env:NAME}"),
        ("cutlass.url=${env:MINE}", "hunter2", "cutlass.url cannot be '${env:MINE}'"),
        ("serve.log=~/${env:MINE}.log", "hunter2", "in the engine's unit"),
        ("network.apt_mirror=https://h/${env:MINE}/ubuntu", "hunter2", "only this URL's login"),
    ],
)
def test_a_bad_reference_is_told_without_its_secret(tmp_path, setting, value, said):
    ran = gpubox("config", "--set", setting, code=2, cwd=tmp_path, env={"MINE": value})
    assert said in ran.err and "hunter" not in ran.text


def test_only_the_chosen_hosts_references_must_be_set(tmp_path):
    (tmp_path / "hosts.yml").write_text("hosts:\n  a: {}\n  b:\n    cutlass:\n      url: https://h/${env:MINE}\n")
    config = ["config", "--json", "--inventory", tmp_path / "hosts.yml", "--host"]
    assert gpubox(*config, "a").json["cutlass"]["url"] is None
    assert "hosts.yml:5" in gpubox(*config, "b", code=2).err
    assert gpubox(*config, "b", env={"MINE": "hunter2"}).json["cutlass"]["url"] == "https://h/${env:MINE}"


def test_a_number_in_a_secret_variable_is_not_masked_in_other_settings(tmp_path):
    settings = ("--set", "serve.environment.max_tokens=131072", "--set", "serve.max_context=131072")
    serve = gpubox("config", "--json", *settings, cwd=tmp_path).json["serve"]
    assert (serve["max_context"], serve["environment"]) == (131072, {"max_tokens": "***"})
    assert "max_tokens=*** " in gpubox("render", "--command", *settings, cwd=tmp_path).out


@pytest.mark.parametrize(
    "name, is_secret",
    [("TOKENIZERS_PARALLELISM", False), ("TIKTOKEN_ENCODINGS_BASE", False), ("TOKENIZER_TOKEN", True)],
)
def test_a_tokenizers_variable_is_no_secret(name, is_secret):
    assert redaction.redact_variables({name: "1"}) == {name: "***" if is_secret else "1"}


@pytest.mark.parametrize("section", ["serve.environment", "build.defines"])
@pytest.mark.parametrize("name, value", [("MY_TOKEN", "hunter2"), ("my_token", "hunter2"), ("DB_PASS", "123456")])
def test_what_is_shown_saved_exported_and_remembered_follows_one_rule(section, name, value):
    settings = parse_overrides([f"{section}.{name}={value}", f"{section}.OTHER=plain"])
    left_out = []
    outputs = {
        "shown": Secrets().redact_settings(settings),
        "saved": Secrets().split(settings)[0],
        "exported": without_secrets(settings, left_out),
        "remembered": remembered.public(settings),
    }
    assert [use for use, output in outputs.items() if value in str(output) or "plain" not in str(output)] == []
    assert left_out == [f"{section}.{name}"]
    assert redact_argument(f"{section}.{name}={value}") == f"{section}.{name}=***"


@pytest.mark.parametrize("value", ["ON", "off", "true"])
def test_a_switch_is_shown_saved_exported_and_remembered_whatever_its_name(value):
    word = f"build.defines.A_BYPASS={value}"
    settings = parse_overrides([word])
    assert Secrets().redact_settings(settings) == settings
    assert Secrets().split(settings) == (settings, {})
    assert without_secrets(settings, []) == settings
    assert remembered.public(settings) == settings
    assert redact_argument(word) == word

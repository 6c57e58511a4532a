"""The gateway's logic that needs no host."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubox.onhost import migrate
from gpubox.onhost.gateway import api_keys, certificates, config, routing, tables
from gpubox.recipes.llama_cpp.engine import ROUTES
from tests.cli import gpubox

ODD_NAMES = ['a"b', "a'b", "a b", "a\nb", "a\n", "小明", "Alice", "-a", "a;b", "", "a" * 81]


def gateway(*sets, code=0):
    return gpubox("config", "--json", *(word for each in sets for word in ("--set", f"gateway.{each}")), code=code)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("port=8443", 8443),
        ("port=none", "none"),
        ("names=gpu1.lan, 10.0.0.1", ["gpu1.lan", "10.0.0.1"]),
        ("tls={certificate: ~/a b.pem, key: /k}", {"certificate": "~/a b.pem", "key": "/k"}),
    ],
)
def test_settings(written, read):
    assert gateway(written).json["gateway"][written.partition("=")[0]] == read


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("port=off", "a port's number, or none"),
        ("port=70000", "<= 65535"),
        ("tls=true", "auto, none, or {certificate"),
        ("tls={cert: /a, key: /b}", "auto, none, or {certificate"),
        ("tls={certificate: a.pem, key: /b}", "a path on the host"),
        ("names=盒子.lan", "host names in ASCII"),
        ("names=['a\"b']", "host names in ASCII"),
        ("names=a..b", "host names in ASCII"),
        ("names=[a b]", "host names in ASCII"),
        ("names=10.0.0.1:8443", "with no port"),
        ("limits.concurrent=0", ">= 1"),
        ("limits.per_hour=5", "choose from: concurrent, per_minute"),
        ("limits.people.alice.at_once=5", "choose from: concurrent, per_minute"),
        ("keys.alice=sk-123", "a SHA-256"),
        (f"keys.小明={'0' * 64}", "a name of up to 80"),
    ],
)
def test_bad_settings(written, said):
    assert said in gateway(written, code=2).err


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_name_is_refused_before_any_connection(name):
    assert "is not a name of" in gpubox("keys", "--host", "127.0.0.1:1", "--add", name, code=2).err


@pytest.mark.parametrize(
    ("line", "moved"),
    [
        ("e --host 0.0.0.0 --port 80 --x", "e --host 127.0.0.1 --port 9 --x"),
        ("e --host=:: -p 80", "e --host=127.0.0.1 -p 9"),
        ("e --x", "e --x --host 127.0.0.1 --port 9"),
    ],
)
def test_a_unit_that_format_1_moved_to_loopback_is_read_at_its_own_address(line, moved):
    unit = f"[Service]\nEnvironment=GPUBOX_LOOPBACK=9\nExecStart={moved}\nUser=u\n"
    read = migrate.before_loopback(unit, line.split(), [["--host"], ["--port", "-p"]])
    assert read == f"[Service]\nExecStart={line}\nUser=u\n"


def state_with(name):
    front = {
        "host": "0.0.0.0",
        "port": 1,
        "tls": [],
        "names": [],
        "drain": 1,
        "own_port": True,
        "limits": {},
        "pool": None,
    }
    member = {"frontend": front, "ready": "/r", "slots": 1, "routes": migrate.ROUTES, "keyed": False}
    member |= {"models": [{"id": name}], "tasks": ["chat"]}
    return {"backends": {"a": member, "b": member}, "certificates": {}, "address": "", "pool": None}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1))
def test_a_models_name_stays_text(name):
    state = state_with(name)
    assert config.text(state) == config.text(state_with("plain"))
    for entry in tables.routes(state).items():
        assert re.fullmatch(r"[!-:<-\[\]-~]+ [!-:<-\[\]-~]+", " ".join(entry))  # no semicolon and no backslash


@pytest.mark.parametrize(
    "request_line, lane",
    [
        ("POST:/v1/chat/completions", "queued"),
        ("POST:/infill", "queued"),
        ("POST:/v1/responses/input_tokens", "quick"),
        ("GET:/props", "quick"),
        *((shut, None) for shut in "POST:/props GET:/slots POST:/models/load POST:/tools GET:/cors-proxy".split()),
        ("POST:/slots/0/input_tokens", None),
        ("POST:/completion/x", None),
    ],
)
def test_llama_cpps_routes(request_line, lane):
    lanes = [
        name for name, routes in ROUTES._asdict().items() if re.match(routing.pattern_of(routes)[1:-1], request_line)
    ]
    assert lanes == ([lane] if lane else [])


def test_the_configuration_has_none_of_the_tempting_words_that_haproxy_2_4_lacks():
    later = r"set-var\([^)]*,|set-var-fmt|http_auth_bearer|filter lua|balance hash|sc-add-gpc|timeout client-hs"
    for_all = re.sub(r"(?s)\.if version_atleast\(2\.5\).*?\.endif", "", config.text(state_with("m")))
    assert not re.search(later, for_all) and "tokens.lua" not in for_all


def test_revoking_a_key_does_not_lengthen_the_table():
    known = {"keys": {"alice": {"hash": "a" * 64, "made": ""}}, "revoked": {}}
    before = api_keys.table_text(known)
    api_keys.revoke_in(known, "alice")
    assert len(api_keys.table_text(known)) == len(before) and api_keys.table_text(known).startswith("#")


@pytest.mark.parametrize(
    ("names", "limits"),
    [
        (["10.0.0.1"], "permitted;DNS:invalid,permitted;IP:10.0.0.1/255.255.255.255"),
        (["gpu1"], "permitted;DNS:gpu1,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::"),
    ],
)
def test_an_authority_is_limited_in_both_kinds_of_name(names, limits):
    assert certificates.constraints(names) == limits


def test_an_inventory_adds_only_keys_that_the_host_has_never_met():
    known = {"keys": {"alice": {"hash": "a", "made": ""}}, "revoked": {"b": "bob"}}
    listed = {"alice": "other", "alias": "a", "bob": "b", "carol": "c"}
    assert api_keys.addable(known, listed) == {"carol": "c"}

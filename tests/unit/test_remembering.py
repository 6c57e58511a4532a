"""Which servers a command means, and the settings that a host remembers for them."""

import pytest

from gpubox.diagnosis.checks import Finding
from gpubox.onhost.runtime.errors import Failure
from gpubox.operations import adding, by_host, by_inventory, export
from gpubox.operations.scope import Scope
from gpubox.report.events import Result
from gpubox.runner import preflight
from gpubox.settings.remembered import to_remember
from gpubox.settings.secrets import Secrets
from gpubox.tasks.request import Request
from tests.cli import gpubox

INVENTORY = """
defaults: {network: {connections: 2, patience: 9}}
hosts:
  gpu1: {ssh: {address: 192.0.2.1}, serve: {port: 1}}
  me@192.0.2.2: {serve: {port: 2}}
  far-a: {ssh: {address: 10.0.0.1, config_file: a}}
  far-b: {ssh: {address: 10.0.0.1, config_file: b}}
  nat-a: {ssh: {address: Nat.test, port: 2201}, serve: {port: 3}}
  nat-b: {ssh: {address: nat.test, port: 2202}, serve: {port: 4}}
"""


@pytest.fixture
def selection(tmp_path):
    def selection(scope=Scope.ONE_OR_NEW, model="", recipe="", settings=(), **more):
        (tmp_path / "hosts.yml").write_text(INVENTORY)
        return Request(
            None, [str(tmp_path / "hosts.yml")], recipe, model, list(settings), False, "", False, **more
        ).selection(scope)

    return selection


def instance(name, recipe="llama-cpp", model=None, task="chat", is_present=True, closed=True, **settings):
    path = f"/home/me/models/{model['repo']}/m-{model.get('quant', 'Q4_K_M')}.gguf" if model else "/m"
    listen = {"host": "127.0.0.1", "port": 8081}
    release = {"task": task, "artifacts": {"model": {"path": path}}, "listen": listen, "network": "private"}
    frontend = {**listen, "tls": [], "names": [], "drain": 300, "limits": {}, "pool": None, "own_port": False}
    return {
        "name": name,
        "recipe": recipe,
        "is_present": is_present,
        "release": {**release, "endpoint": {"model": model["repo"][2:] if model else "qwen"}},
        "remembered": {"recipe": recipe, "recipe_file": "", "settings": settings | ({"model": model} if model else {})},
        "starts": "",
        "has_failed": False,
        "is_closed": closed,
        "gateway": {},
        "backend": {"frontend": frontend} if closed else None,
    }


class Session:
    """It answers the one call that lists a host's instances."""

    def __init__(self, *instances):
        self.ask = lambda call: list(instances) if call.name.endswith(":instances") else []
        self.secrets = Secrets()


CHAT = instance(
    "llama-cpp", model={"repo": "a/Chat", "quant": "Q8_0"}, serve={"slots": 3, "devices": [1]}, source={"ref": "b1"}
)
EMBED = instance("embed", model={"repo": "a/Embed"}, task="embedding")
FAILED = EMBED | {"is_present": False, "has_failed": True, "release": None, "backend": None, "is_closed": False}
NINFER = instance("ninfer", "ninfer", network={"patience": 77})


@pytest.mark.parametrize(
    "typed, port",
    [
        ("192.0.2.1", 1),
        ("root@192.0.2.1", 1),
        ("192.0.2.1:22", 1),
        ("192.0.2.2", 2),
        ("you@192.0.2.2", 2),
        ("nat.test:2202", 4),
        ("NAT.test:2201", 3),
        ("nat.test", None),
        ("192.0.2.1:2222", None),
        ("192.0.2.9", None),
    ],
)
def test_an_entry_is_found_by_its_address(selection, typed, port):
    asked = selection()
    names = asked.inventory.names_for(typed, whole_box=False)
    assert [asked.entry(name).settings.serve.port for name in names] == ([port] if port else [])
    assert asked.entry(typed).settings.ssh.user == (typed.rpartition("@")[0] or ("me" if port == 2 else None))


@pytest.mark.parametrize(
    "instances, options, names",
    [
        ([], {}, ["ninfer"]),
        ([CHAT], {}, ["llama-cpp"]),
        ([CHAT], {"recipe": "ninfer"}, ["ninfer"]),
        ([NINFER], {"model": "a/b"}, ["llama-cpp"]),
        ([NINFER, CHAT | {"is_present": False}], {}, ["ninfer"]),
        ([CHAT | {"is_present": False}], {"scope": Scope.ONE}, ["llama-cpp"]),
        ([CHAT, EMBED], {"scope": Scope.ALL}, ["llama-cpp", "embed"]),
        ([CHAT, EMBED], {"scope": Scope.ONE_THAT_CHATS}, ["llama-cpp"]),
        ([CHAT, EMBED], {"scope": Scope.ONE_THAT_CHATS, "model": "embed"}, ["embed"]),
        ([CHAT, EMBED], {"scope": Scope.ONE_THAT_CHATS, "model": "a/Embed"}, ["embed"]),
        ([CHAT, EMBED], {"instance": "embed"}, ["embed"]),
        ([CHAT, EMBED], {"settings": ["instance=embed"]}, ["embed"]),
        ([CHAT, EMBED], {"model": "a/Embed:q4_k_m"}, ["embed"]),
        ([CHAT, EMBED], {"model": "a/Chat", "adds": True}, ["llama-cpp"]),
        ([CHAT, EMBED], {"model": "b/Embed", "adds": True}, ["embed-2"]),
        ([CHAT], {"model": "b/7B_模型.v2-GGUF", "adds": True}, ["model-7b-v2"]),
        ([CHAT | {"release": None, "remembered": None}], {"model": "a/b", "adds": True}, ["b"]),
        ([CHAT, FAILED], {"scope": Scope.ALL}, ["llama-cpp"]),
        ([CHAT, FAILED], {"scope": Scope.ALL_AND_FAILED}, ["llama-cpp", "embed"]),
        ([CHAT, FAILED], {"model": "a/Embed", "adds": True}, ["embed"]),
        ([], {"model": "a/b", "adds": True}, ["llama-cpp"]),
    ],
)
def test_the_instances_that_a_command_means(selection, instances, options, names):
    found = by_host.servers(selection(**options), "box", Session(*instances))
    assert [entry.settings.instance_name for entry, _ in found] == names


@pytest.mark.parametrize("options", [{"scope": Scope.ONE}, {}, {"model": "a/Other"}, {"model": "a/Chat:Q2_K"}])
def test_a_change_to_one_of_several_needs_a_name(selection, options):
    with pytest.raises(Failure, match="several instances") as raised:
        by_host.servers(selection(**options), "box", Session(CHAT, EMBED))
    assert ("--add" in raised.value.fix) == ("model" in options)
    assert raised.value.code == 2 and raised.value.evidence == [
        "llama-cpp  (llama-cpp, Chat)",
        "embed  (llama-cpp, Embed)",
    ]


@pytest.mark.parametrize("model", ["Other", "a/Other", "a/Chat:Q2_K"])
def test_chat_asks_no_other_model_than_the_one_that_is_named(selection, model):
    assert by_inventory.before_connecting(selection(Scope.ONE_THAT_CHATS, model=model), "gpu1", id)[0].is_provisional
    with pytest.raises(Failure, match="does not serve that model"):
        by_host.servers(selection(Scope.ONE_THAT_CHATS, model=model), "box", Session(CHAT))


def test_a_models_id_is_no_instance(selection):
    with pytest.raises(Failure, match="--instance: 'MiniLM' is no instance's name"):
        selection(instance="MiniLM")


def test_an_instance_that_the_host_lacks_is_an_error_for_a_task_that_installs_nothing(selection):
    with pytest.raises(Failure, match="has no instance emb; did you mean embed"):
        by_host.servers(selection(Scope.ONE, instance="emb"), "box", Session(CHAT, EMBED))


@pytest.mark.parametrize(
    "options, said",
    [
        ({"scope": Scope.ONE, "model": "a/Gone"}, "no instance of box has that model"),
        ({"model": "a/Other", "adds": True, "instance": "llama-cpp"}, "has another model"),
    ],
)
def test_a_model_is_not_taken_for_another(selection, options, said):
    with pytest.raises(Failure, match=said):
        by_host.servers(selection(**options), "box", Session(CHAT))


def test_an_uninstalled_server_comes_back_closed_and_with_its_tls(selection):
    gone = instance("ninfer", "ninfer", is_present=False, serve={"auth": "none"})
    settings = settings_on(Session(gone | {"backend": None, "gateway": {"port": 8443}}), selection())
    assert (settings.serve.auth, settings.gateway.port, settings.gateway.tls) == ("key", 8443, "auto")


def test_one_address_behind_two_jump_hosts_is_two_boxes(selection):
    asked = selection(Scope.ONE, instance="ninfer")
    assert [entry.name for entry in by_inventory.before_connecting(asked, "far-b", id)] == ["far-b"]
    with pytest.raises(Failure, match="far-a and far-b"):
        by_inventory.before_connecting(asked, "10.0.0.1", id)


def settings_on(session, selection):
    ((entry, _),) = by_host.servers(selection, "box", session)
    return entry.settings


def test_the_host_is_over_the_defaults_and_under_the_command_line(selection):
    networks = [
        settings_on(Session(NINFER), selection(**options)).network
        for options in ({}, {"settings": ["network.patience=5"]}, {"unset": ["network.patience"]})
    ]
    assert [(network.connections, network.patience) for network in networks] == [(2, 77), (2, 5), (2, 9)]


def test_another_model_keeps_the_settings_but_not_the_quant(selection):
    settings = settings_on(Session(CHAT), selection(model="a/Other"))
    assert (settings.model.repo, settings.model.quant, settings.serve.slots) == ("a/Other", None, 3)
    with_projector = instance("llama-cpp", model={"repo": "a/Chat", "mmproj": "p.gguf", "dir": "/d"})
    model = settings_on(Session(with_projector), selection(model="/m.gguf")).model
    assert (model.repo, model.mmproj, model.dir) == (None, None, "/d")


def test_an_added_model_shares_the_build_the_cards_and_the_address(selection):
    settings = settings_on(Session(CHAT), selection(model="a/Chat:Q4_0", adds=True))
    assert (settings.source.ref, settings.serve.devices, settings.serve.slots) == ("b1", [1], None)
    assert (settings.serve.host, settings.gateway.port, settings.gateway.tls) == ("127.0.0.1", 8081, "none")
    assert (settings.instance, settings.serve.model_name) == ("chat-q4-0", "Chat:Q4_0")
    beside_open = settings_on(Session(CHAT | {"backend": None, "is_closed": False}), selection(model="a/b", adds=True))
    assert (beside_open.serve.port, beside_open.gateway.port) == (8082, None)


def test_a_long_name_keeps_its_end():
    assert adding.as_instance_name(f"{'Long.' * 20}Q4_K_M") == "long-long-long-long-long-long-ng-q4-k-m"


def test_a_host_cannot_choose_the_login_or_a_program_to_run_here(selection):
    hostile = instance("ninfer", "ninfer", ssh={"address": "elsewhere"})
    assert settings_on(Session(hostile), selection()).ssh.address == "box"
    for changed in ({"recipe": "/tmp/evil.py"}, {"remembered": hostile["remembered"] | {"recipe_file": "mine.py"}}):
        with pytest.raises(Failure, match="not installed here"):
            settings_on(Session(hostile | changed), selection())


def test_no_secret_is_remembered(selection, monkeypatch):
    monkeypatch.setenv("MINE", "hunter2")
    settings = ["serve.environment={A: b, MY_TOKEN: hunter2, C: '${env:MINE}'}", "alerts.command=curl hunter2"]
    settings += ["network.proxy=http://me:hunter2@proxy:1", "serve.auth=key", "build.defines.A_TOKEN=hunter2"]
    remembered = to_remember(selection(settings=settings).entry("me@box"))["settings"]
    assert remembered["serve"] == {"environment": {"A": "b"}} and remembered["network"]["proxy"] == "http://proxy:1"
    assert remembered.keys() == {"serve", "network", "build"} and "hunter2" not in str(remembered)


def test_export_keeps_the_groups_of_its_hosts():
    results = [Result(name, data={"entry": {"serve": {"port": 1}}}) for name in "ab"] + [Result("down")]
    text = export.inventory(results, {"rack": ["a", "b", "down"], "other": ["c"]})
    assert text.endswith("groups:\n  rack:\n    hosts:\n    - a\n    - b\n")


@pytest.mark.parametrize(
    "args, warns",
    [(["--host", "192.0.2.9"], True), (["--host", "192.0.2.9", "--model", "a/b"], False), ([], False)],
)
def test_a_task_that_does_not_connect_says_that_it_has_not_asked_the_host(tmp_path, args, warns):
    assert ("gpubox export --host 192.0.2.9" in gpubox("config", *args, cwd=tmp_path).err) == warns


@pytest.mark.parametrize(
    "options, is_trusted",
    [
        ({"model": "a/Chat"}, True),
        ({"settings": ["serve.slots=2"]}, True),
        ({"model": "a/Other"}, False),
        ({"model": "/data/other"}, False),
        ({"settings": ["model.repo=a/Other"]}, False),
        ({"model": "a/Other", "settings": ["serve.remote_code=true"]}, True),
    ],
)
def test_trust_in_one_models_code_does_not_pass_to_the_next(selection, options, is_trusted):
    served = instance("vllm", "vllm", model={"repo": "a/Chat"}, serve={"remote_code": True, "port": 9000})
    (asked,) = selection(recipe="vllm", **options).readings()
    ((entry, _),) = by_host.servers(asked, "192.0.2.9", Session(served))
    assert (entry.settings.serve.remote_code, entry.settings.serve.port) == (is_trusted, 9000)


@pytest.mark.parametrize("typed, listed", [("gpu1", "gpu1"), ("root@192.0.2.1", "gpu1"), ("me@new", "me@new")])
def test_advice_for_the_inventory_names_the_entry_that_is_there(selection, typed, listed):
    finding = Finding("service", "it was edited", "keep it:", keep={"serve": {"port": 9}})
    advice = preflight.fix_of(selection().entry(typed), finding)
    assert advice.splitlines()[1:3] == ["hosts:", f"  {listed}:"]

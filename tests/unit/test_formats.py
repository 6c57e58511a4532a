"""What a release has stored must open in every later one.

frozen/ has a lab guest's records as 0.1.0 and 0.2.0 left them, and the second guest's after its move to format 2.
"""

import importlib
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from gpubox.onhost import migrate
from gpubox.onhost.artifacts import model
from gpubox.onhost.artifacts.ledger import Ledger
from gpubox.onhost.gateway import api_keys, state
from gpubox.onhost.monitor import watchdog_state
from gpubox.onhost.net import transfer
from gpubox.onhost.runtime import files, jobs
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.server import access, engine_key, instances, records
from gpubox.onhost.system import systemd, units
from gpubox.registry import RECIPES
from gpubox.runner.assemble import service_of
from gpubox.settings.secrets import Secrets

HASH = "ab" * 32
FROZEN = Path(__file__).with_name("frozen")
FIRST = FROZEN / "0.1.0"
HOME = "/home/ocadmin"


def recipe_of(name, **settings):
    recipe = msgspec.convert({"recipe": name, **settings}, RECIPES[name])
    host = recipe.host_of("ocadmin", "ocadmin", HOME, Secrets())
    steps = recipe.steps(host)
    return host, {step.name: step for step in steps}, service_of(steps).server | {"state": str(FIRST / name)}


@pytest.mark.parametrize(
    "name, count, endpoint, log",
    [
        ("ninfer", 3, {"host": "0.0.0.0", "port": 8080, "model": "qwen3.8-27b"}, "ninfer_serve.log"),
        ("paddleocr-vl", 1, {"host": "0.0.0.0", "port": 8185, "model": "PaddleOCR-VL"}, "paddleocr-vl/serve.log"),
    ],
)
def test_format_1_of_releases(name, count, endpoint, log):
    _, steps, server = recipe_of(name)
    kept = [records.find(server, each) for each in records.history(server)["releases"]]
    assert len(kept) == count and all(release.keys() == records.Release.__annotations__.keys() for release in kept)
    assert all((release["endpoint"], release["log"]) == (endpoint, f"{HOME}/{log}") for release in kept)
    unit = units.Unit("", (FIRST / name / f"{name}.service").read_text(), {})
    assert records.installed(server, unit) == kept[-1] and engine_key.is_in(server["key"], unit)
    assert records.installed(server, unit._replace(text=unit.text.replace("Sec=10", "Sec=9"))) is None


def test_format_1_of_the_key_a_job_and_the_stamps(monkeypatch):
    monkeypatch.setattr(files, "STATE", str(FIRST))
    assert units.variables_in(FIRST / "ninfer/api-key.env") == {"GPUBOX_API_KEY": "the old key"}
    assert jobs.report("ninfer", "model")["result"] == {"value": None}
    model_path = f"{HOME}/ninfer_models/qwen3_8_27b_nvfp4.ninfer"
    assert {f"{HOME}/NInfer-V100-Duo", model_path} <= set(instances.stamped(FIRST / "ninfer"))

    stamp = FIRST / "ninfer/stamps/model.json"
    (item,) = next(iter(json.loads(stamp.read_text())["asked"].values()))["files"]
    host, steps, _ = recipe_of("ninfer", model={"size": item["size"], "sha256": item["hash"]})
    ledger = Ledger(str(stamp), steps["model"].wanted(host), model_path)
    assert ledger.is_recorded(ledger.manifests[ledger.request], Path(model_path))


def test_format_1_of_a_partial_download(tmp_path):
    (tmp_path / "m.abababababab.part").touch()
    (tmp_path / "m.abababababab.part.json").write_text(
        '{"format": 1, "size": 100, "missing": [[10, 20], [90, 100]], "inherited": false}'
    )
    assert transfer.Part(tmp_path / "m", {"path": "m", "size": 100, "hash": HASH}).lacking == 20


def test_format_1_of_a_verified_model(tmp_path):
    path, stamp = tmp_path / "m.ninfer", tmp_path / "model.json"
    path.write_text("abc")
    known = {str(path): {"signature": files.signature(path), "hash": HASH}}
    copy = {"content": "93cb98aff401", "repo": "a/b", "revision": "main", "file": "m.ninfer", "files": known}
    files.store(stamp, {"asked": {}, "copies": {str(path): copy}})
    wanted = {"gguf": None, "safetensors": None}
    wanted |= {"repo": "a/b", "revision": "main", "file": "m.ninfer", "size": 3, "sha256": HASH}
    assert model.inspect(str(stamp), wanted, str(path))["verified"]


@pytest.fixture
def server(folder, tmp_path, monkeypatch):
    """NInfer, on a host whose state is a copy of this folder of frozen/."""
    copy = shutil.copytree(FROZEN / folder, tmp_path / "state")
    monkeypatch.setattr(files, "STATE", str(copy))
    monkeypatch.setattr(systemd, "SYSTEM", str(copy / "ninfer"))
    monkeypatch.setattr(units, "SYSTEM", str(copy / "ninfer"))
    monkeypatch.setattr(state, "RECORD", f"{copy}/_gateway/gateway.json")
    monkeypatch.setattr(api_keys, "RECORD", f"{copy}/_gateway/people.json")
    monkeypatch.setattr(api_keys, "PEOPLE_MAP", f"{copy}/_gateway/people.map")
    return recipe_of("ninfer")[2] | {"state": str(copy / "ninfer")}


@pytest.mark.parametrize("folder", ["0.2.0", "format-2"])
def test_later_releases_open_whole(server):
    kept = records.kept(server)
    assert [release["command"][-1] for release in kept] == ["4096", "8192"]
    for release in kept:
        assert release.keys() == records.Release.__annotations__.keys()
        assert release["listen"] == {"host": "0.0.0.0", "port": 8080} and "tenant" in release["environment"]
    unit = units.Unit("", files.read(units.own_path("ninfer")), {})
    assert records.installed(server, unit) == kept[-1]
    assert records.installed(server, unit._replace(text=unit.text.replace("8192", "512"))) is None
    assert watchdog_state.installed(server)["cards"]["devices"] == [0, 1]


@pytest.mark.parametrize("folder, engine_has_key", [("0.2.0", True), ("format-2", False)])
def test_a_gateway_opens_with_its_port_and_its_people(server, engine_has_key):
    backend = state.load()["backends"]["ninfer"]
    assert backend.keys() == state.Backend.__annotations__.keys() and backend["keyed"] == engine_has_key
    assert backend["frontend"] == {
        "host": "0.0.0.0",
        "port": 8443,
        "tls": [],
        "names": [],
        "drain": 300,
        "own_port": True,
        "limits": {},
        "pool": None,
    }
    assert access.has_gateway("ninfer") and access.is_closed("ninfer") != engine_has_key
    assert bool(migrate.stored_key(server["state"])) == engine_has_key

    key_store = api_keys.load()
    assert list(key_store["keys"]) == ["default", "alice"] and list(key_store["revoked"].values()) == ["bob"]
    assert key_store["keys"]["default"]["hash"] == api_keys.hashed("the old key")


@pytest.mark.parametrize("folder", ["0.2.0"])
def test_an_older_watchdog_is_given_code_that_reads_format_2(server):
    watch = watchdog_state.installed(server)
    migrate.refresh_watchdogs(lambda: b"new code")
    name, (described, told), _ = files.load(f"{server['state']}/watch.json")["call"]
    module, function = name.split(":")
    assert hasattr(importlib.import_module(f"gpubox.onhost.{module}"), function) and told == watch
    assert described.keys() >= server.keys() and files.read(f"{server['state']}/watch.pyz") == "new code"


def test_a_later_format_is_refused_and_not_misread(tmp_path):
    (tmp_path / "stamp.json").write_text('{"format": 3}')
    with pytest.raises(Failure, match="newer gpubox"):
        files.load(tmp_path / "stamp.json")

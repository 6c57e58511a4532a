"""What a release has stored must open in every later one."""

import json
from pathlib import Path

import msgspec
import pytest

from gpubox.onhost.artifacts import model
from gpubox.onhost.artifacts.ledger import Ledger
from gpubox.onhost.net import transfer
from gpubox.onhost.runtime import files, jobs
from gpubox.onhost.runtime.errors import Failure
from gpubox.onhost.server import engine_key, instances, records
from gpubox.onhost.system import units
from gpubox.registry import RECIPES
from gpubox.runner.assemble import service_of
from gpubox.settings.secrets import Secrets

HASH = "ab" * 32
FROZEN = Path(__file__).with_name("frozen") / "0.1.0"  # a lab guest's records, as commit e35b6b6 left them
HOME = "/home/ocadmin"


def recipe_of(name, **settings):
    recipe = msgspec.convert({"recipe": name, **settings}, RECIPES[name])
    host = recipe.host_of("ocadmin", "ocadmin", HOME, Secrets())
    steps = recipe.steps(host)
    return host, {step.name: step for step in steps}, service_of(steps).server | {"state": str(FROZEN / name)}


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
    unit = units.Unit("", (FROZEN / name / f"{name}.service").read_text(), {})
    assert records.installed(server, unit) == kept[-1] and engine_key.is_in(server["key"], unit)
    assert records.installed(server, unit._replace(text=unit.text.replace("Sec=10", "Sec=9"))) is None


def test_format_1_of_the_key_a_job_and_the_stamps(monkeypatch):
    monkeypatch.setattr(files, "STATE", str(FROZEN))
    assert units.variables_in(FROZEN / "ninfer/api-key.env") == {"GPUBOX_API_KEY": "the old key"}
    assert jobs.report("ninfer", "model")["result"] == {"value": None}
    model_path = f"{HOME}/ninfer_models/qwen3_8_27b_nvfp4.ninfer"
    assert {f"{HOME}/NInfer-V100-Duo", model_path} <= set(instances.stamped(FROZEN / "ninfer"))

    stamp = FROZEN / "ninfer/stamps/model.json"
    (item,) = next(iter(json.loads(stamp.read_text())["asked"].values()))["files"]
    host, steps, _ = recipe_of("ninfer", model={"size": item["size"], "sha256": item["hash"]})
    ledger = Ledger(str(stamp), steps["model"].wanted(host), model_path)
    assert ledger.is_recorded(ledger.asked[ledger.request], Path(model_path))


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
    wanted = {"repo": "a/b", "revision": "main", "file": "m.ninfer", "gguf": None, "size": 3, "sha256": HASH}
    assert model.inspect(str(stamp), wanted, str(path))["verified"]


def test_a_later_format_is_refused_and_not_misread(tmp_path):
    (tmp_path / "stamp.json").write_text('{"format": 3}')
    with pytest.raises(Failure, match="newer gpubox"):
        files.load(tmp_path / "stamp.json")

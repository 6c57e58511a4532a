"""What a release has stored must open in every later one."""

import pytest

from gpubox.onhost.artifacts import model
from gpubox.onhost.net import transfer
from gpubox.onhost.runtime import files
from gpubox.onhost.runtime.errors import Failure

HASH = "ab" * 32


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
    (tmp_path / "stamp.json").write_text('{"format": 2}')
    with pytest.raises(Failure, match="newer gpubox"):
        files.load(tmp_path / "stamp.json")

"""Unpacking and fetching, with the real tar and git in a temporary folder."""

from gpubox.onhost.artifacts import archive
from gpubox.onhost.runtime import files
from tests.lab.system import sh, write

NETWORK = {"connections": 1, "patience": 10, "apt_mirror": ""}


def test_another_tarball_with_the_same_names_and_sizes_is_unpacked(tmp_path):
    tarball = tmp_path / "library.tar"
    tree = tmp_path / "library"
    stamp = str(tmp_path / "state/instance/stamps/library.json")
    for text in ("old", "new"):
        write(tmp_path, {"top/header.h": text})
        sh("tar", "-cf", tarball, "top", cwd=tmp_path)
        archive.ensure(stamp, [], files.sha256(tarball), "sha256", str(tarball), str(tree), NETWORK)
        assert (tree / "header.h").read_text() == text
    assert [path.read_text() for path in tmp_path.glob("library.aside-*/header.h")] == ["old"]

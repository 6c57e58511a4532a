"""Unpacking and fetching, with the real tar and git in a temporary folder."""

import os

from gpubox.onhost.artifacts import archive
from gpubox.onhost.net import git_fetch
from gpubox.onhost.net.web import Client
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


def test_a_worktree_is_fetched_into_and_its_repository_keeps_its_history(tmp_path):
    def git(*args):
        return sh("git", "-c", "user.name=lab", "-c", "user.email=lab@example.invalid", *args, cwd=tmp_path).strip()

    git("init", "origin")
    git("-C", "origin", "commit", "--allow-empty", "-m", "first")
    git("clone", "origin", "clone")
    git("-C", "clone", "worktree", "add", "../worktree")
    git("-C", "origin", "commit", "--allow-empty", "-m", "second")
    fetched = git_fetch.fetch(Client(NETWORK), tmp_path / "worktree", [f"file://{tmp_path}/origin"], "HEAD")
    assert git("-C", "clone", "log", "--format=%s", fetched).split() == ["second", "first"]


def test_a_file_counts_for_its_folders_disk(tmp_path, monkeypatch):
    """An overlay gives each file the device of its layer, so Python takes it for a mount point."""
    write(tmp_path, {"model.gguf": ""})
    model = tmp_path / "model.gguf"
    monkeypatch.setattr(os.path, "ismount", lambda path: path in (model, tmp_path))
    assert files.file_system(model)[0] == str(tmp_path)

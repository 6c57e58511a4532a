"""Nothing is undone in silence, and a run that fails leaves every client working."""

from tests.e2e.box import UNIT

SAVED = "/var/lib/gpubox/*/saved"


def test_an_edit_to_any_of_gpuboxs_files_is_kept_as_a_copy(box):
    box.inv("provision", settings={"serve.log": "~/other.log", "serve.port": 9000})
    assert box.run(f"ls {SAVED}", check=False) == ""
    written = box.run("grep -rl gpubox /etc/logrotate.d /etc/needrestart /etc/systemd/system").splitlines()
    written.remove(UNIT)
    assert {"/etc/logrotate.d/ninfer", "/etc/systemd/system/ninfer-watch.timer"} <= set(written)
    for task in ("provision", "uninstall"):
        box.run("\n".join(f"echo '# before {task}' >> {path}" for path in written))
        box.inv(task)
        assert len(box.run(f"grep -rl 'before {task}' {SAVED}").splitlines()) == len(written)

"""Logins, sudo and a connection that fails, on both links."""

import json
import shlex
import signal
import socket
import subprocess

import pexpect
import pytest

from tests.cli import GPUBOX, environment, gpubox
from tests.e2e.box import ANY_DISK, MODEL_PATH, as_flags, inside_the_lab
from tests.lab import images, packages
from tests.lab.content import MIB
from tests.lab.guest import PASSWORD
from tests.lab.system import sh, until
from tests.lab.world import CDN

pytestmark = pytest.mark.parametrize("client", ["fabric", "openssh"])

NEEDS_PASSWORD = "echo 'ocadmin ALL=(ALL) ALL' > /etc/sudoers.d/ocadmin"


def flags_of(box):
    return as_flags({**box.settings, "ssh.known_hosts": box.folder / "known_hosts"})


def direct(box, *args, user="ocadmin", **options):
    """With no inventory and no key named."""
    return gpubox(*args, "--host", f"{user}@{box.guest.address}:22", *flags_of(box), cwd=box.folder, **options)


def test_a_new_host_key_is_recorded_and_a_changed_one_refused(bare):
    fingerprint = bare.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key").split()[1]
    assert fingerprint in bare.inv("preflight").err
    sh("ssh-keygen", "-H", "-f", bare.folder / "known_hosts")
    with open(bare.folder / "known_hosts", "a") as file:
        file.write(f"@cert-authority * {(packages.keys() / 'id_ed25519.pub').read_text()}")
    assert "host key" not in bare.inv("preflight").err
    for kind in ("ed25519", "ecdsa"):
        bare.run(
            f"cd /etc/ssh; rm ssh_host_*; ssh-keygen -q -N '' -t {kind} -f ssh_host_{kind}_key; systemctl restart ssh"
        )
        fix = bare.inv("preflight", code=4).host["error"]["fix"]
        sh(*shlex.split(fix.partition(": ")[2]))
        assert "new host key" in bare.inv("preflight").err


def test_a_revoked_key_and_under_strict_checking_a_new_one_are_refused(bare):
    config, known = bare.folder / "config", bare.folder / "known_hosts"
    config.write_text("StrictHostKeyChecking yes\n")
    assert "is new" in bare.inv("preflight", settings={"ssh.config_file": config}, code=4).err
    assert not (known.exists() and known.read_text())
    config.write_text("StrictHostKeyChecking no\n")
    known.write_text(f"@revoked * {bare.run('cat /etc/ssh/ssh_host_ed25519_key.pub')}\n")
    assert "revoked" in bare.inv("preflight", settings={"ssh.config_file": config}, code=4).err
    known.write_text(f"{bare.guest.address} {(packages.keys() / 'id_ed25519.pub').read_text()}")
    assert "has changed" in bare.inv("preflight", settings={"ssh.config_file": config}, code=4).err
    assert bare.commands() == 0


def test_a_key_and_then_a_keyboard_interactive_password(bare):
    bare.sshd("KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive")
    ran = bare.inv("preflight", code=4)
    assert "refused the login" in ran.host["error"]["message"]
    assert bare.inv("preflight", env={"GPUBOX_SSH_PASSWORD": PASSWORD}).host["ok"]
    terminal = bare.terminal("tools")
    terminal.expect("SSH password.*: ")
    terminal.sendline(PASSWORD)
    assert "pass" not in terminal.read() and terminal.wait() == 0
    assert json.loads((bare.folder / "stdout").read_text())["hosts"][0]["ok"]


def test_one_session_to_a_connection_and_sudo_rs_with_a_password(bare, world):
    with (images.extras() / "sudo").open("rb") as program:
        bare.run(f"{NEEDS_PASSWORD}; cat > /usr/bin/sudo; sed -i /^Defaults/d /etc/sudoers", stdin=program)
    bare.sshd("MaxSessions 1")
    assert "sudo-rs" in bare.run("sudo --version 2>&1")
    assert "GPUBOX_SUDO_PASSWORD" in bare.inv("model", code=3).err
    assert "refused the password" in bare.inv("model", env={"GPUBOX_SUDO_PASSWORD": "x"}, code=4).err
    options = {"env": {"GPUBOX_SUDO_PASSWORD": PASSWORD}, "program": inside_the_lab(bare)}
    assert "reconnecting" not in bare.inv("model", "--via", "controller", **options).err
    assert bare.sha256() == world.model.sha256


@pytest.mark.shares_guest
def test_forwarding_that_sshd_refuses_is_named(bare):
    bare.sshd("AllowTcpForwarding no")
    assert "AllowTcpForwarding" in bare.inv("model", "--via", "controller", program=inside_the_lab(bare), code=1).err


def test_a_port_that_accepts_and_stays_silent(client, tmp_path):
    (tmp_path / "config").write_text("ConnectTimeout 1\n")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        flags = as_flags({"ssh.client": client, "ssh.config_file": "config"})
        said = gpubox("status", "--host", f"127.0.0.1:{mute.getsockname()[1]}", *flags, cwd=tmp_path, code=4).err
    assert "no SSH server has answered" in said and "refused" not in said


def test_an_agent(bare, tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        try:
            until(path.exists)
            assert "refused the login" in direct(bare, "preflight", env={"SSH_AUTH_SOCK": path}, code=4).err
            sh("ssh-add", packages.keys() / "id_ed25519", env=environment(SSH_AUTH_SOCK=path))
            assert "ok      preflight" in direct(bare, "preflight", *ANY_DISK, env={"SSH_AUTH_SOCK": path}).out
        finally:
            agent.terminate()


def test_passwords_from_the_environment_in_a_chinese_locale_with_a_talkative_login(bare):
    bare.run(
        f"{NEEDS_PASSWORD}; echo -e 'LANG=zh_CN.UTF-8\\nLANGUAGE=zh_CN' | tee /etc/environment /etc/default/locale"
    )
    bare.run("sed -i '1i echo 欢迎 {; echo 警告 >&2; printf no-newline' .bashrc", "ocadmin")
    login = {"GPUBOX_SSH_PASSWORD": PASSWORD}
    assert "GPUBOX_SSH_PASSWORD" in direct(bare, "tools", code=4).err
    assert "refused the login" in direct(bare, "tools", env={"GPUBOX_SSH_PASSWORD": "wrong"}, code=4).err
    assert "GPUBOX_SUDO_PASSWORD" in direct(bare, "tools", env=login, code=3).err
    assert "refused the password" in direct(bare, "tools", env={**login, "GPUBOX_SUDO_PASSWORD": "x"}, code=4).err
    ran = direct(bare, "tools", env={**login, "GPUBOX_SUDO_PASSWORD": PASSWORD})
    assert "changed tools" in ran.out and "pass'word" not in ran.text
    assert (
        bare.run('(journalctl; cat /var/lib/gpubox/*/jobs/*/* /run/gpubox/*) | grep -c "pass\'word"', check=False)
        == "0"
    )
    assert "ok      tools" in direct(bare, "tools", env=login).out


@pytest.mark.shares_guest
def test_a_key_with_a_passphrase(bare):
    key = bare.folder / "locked"
    sh("install", "-m600", packages.keys() / "id_ed25519", key)
    sh("ssh-keygen", "-p", "-N", "open sesame", "-f", key)
    bare.inv("preflight", settings={"ssh.identity_file": key}, code=4)
    assert bare.inv("preflight", settings={"ssh.identity_file": key}, env={"GPUBOX_SSH_PASSWORD": "open sesame"}).host[
        "ok"
    ]


def test_passwords_are_asked_for_once_for_all_hosts(boot):
    boxes = boot(), boot()
    for box in boxes:
        box.run(NEEDS_PASSWORD)
    hosts = ",".join(f"ocadmin@{box.guest.address}" for box in boxes)
    argv = ["preflight", "--host", hosts, *ANY_DISK, *flags_of(boxes[0])]
    terminal = pexpect.spawn(GPUBOX, argv, env=environment(), cwd=boxes[0].folder, encoding="utf-8")
    for question in ("SSH password", "sudo password"):
        terminal.expect(f"{question}.*: ")
        terminal.sendline(PASSWORD)
    rest = terminal.read()
    assert terminal.wait() == 0 and "password" not in rest and PASSWORD not in rest


def test_a_host_with_another_password_gets_its_own_question(boot):
    first, second = boot(), boot()
    second.run("echo ocadmin:another | chpasswd")
    hosts = f"ocadmin@{first.guest.address},ocadmin@{second.guest.address}"
    argv = ["status", "--host", hosts, *flags_of(first)]
    terminal = pexpect.spawn(GPUBOX, argv, env=environment(GPUBOX_SSH_PASSWORD=PASSWORD), cwd=first.folder)
    terminal.expect(f"SSH password.*{second.guest.address}.*: ")
    terminal.sendline("another")
    assert terminal.read().count(b"not installed") == 2 and terminal.wait() == 0


def test_a_root_login_needs_no_sudo(bare):
    bare.run("rm /usr/bin/sudo")
    assert "cannot use sudo" in bare.inv("model", code=3).err
    bare.inv("model", settings={"ssh.user": "root"})
    assert bare.run("ls /root/ninfer_models") == "qwen3_8_27b_nvfp4.ninfer"


@pytest.mark.shares_guest
def test_a_closed_port_exits_4(bare):
    assert "cannot connect" in bare.inv("provision", settings={"ssh.port": 2222}, code=4).err


@pytest.fixture
def downloading(bare, world):
    def start(**settings):
        world.misbehave(CDN, hold=2 * MIB)
        running = bare.start("model", settings=settings)
        until(
            lambda: int(bare.run(f"cat {MODEL_PATH}.*.part 2>&1 | tr -d '\\0' | wc -c")) > 7.9 * MIB
        )  # all that is sent
        return running

    return start


def test_a_link_that_swallows_packets_is_noticed_and_the_run_goes_on(bare, world, downloading):
    running = downloading()
    bare.guest.link(up=False)
    running.until_said("reconnecting")
    world.faults[0].times = 0  # the held answers stay held, or those that the host has given up would count as sent
    bare.guest.link(up=True)
    running.wait()
    assert world.sent() < 1.1 * world.model.size
    starts = [
        each for each in world.seen(CDN) if each.headers.get("Range", "").startswith("bytes=0-") and each.sent > MIB
    ]
    assert bare.sha256() == world.model.sha256 and len(starts) == 1


def test_a_host_that_stays_away_exits_4(bare, downloading):
    running = downloading(**{"ssh.reconnect": 2})
    bare.run("systemctl stop ssh; kill $(pgrep sshd)")
    assert "out of reach for 2 s" in running.wait(4).err
    assert bare.job_runs("model")


def test_a_second_run_is_refused_and_reading_is_not(bare, downloading):
    running = downloading()
    assert f"(pid {running.process.pid})" in bare.inv("tools", code=5).err
    assert until(lambda: bare.inv("status").host["status"]["jobs"]["model"]["done"]) < 32 * MIB
    bare.inv("provision", "--dry-run")
    running.kill()
    assert bare.inv("tools").busy == ["tools"]


def test_the_lock_of_a_sleeping_laptop_frees_itself(bare, downloading):
    running = downloading()
    running.process.send_signal(signal.SIGSTOP)
    try:
        assert bare.inv("tools").busy == ["tools"]
    finally:
        running.kill()


def test_cancel_stops_the_job_and_keeps_its_progress(bare, world, downloading):
    running = downloading()
    until(lambda: world.sent() > 6 * MIB)
    assert bare.inv("cancel").statuses == {"cancel": "changed"}
    assert "cancelled" in running.wait(1).err and not bare.job_runs("model")
    world.behave()
    bare.inv("model")
    assert world.sent() < 1.1 * world.model.size
    assert bare.inv("cancel").statuses == {"cancel": "ok"}

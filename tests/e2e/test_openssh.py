"""If `ssh BOX` works, gpubox works: set-ups that ask for more than Fabric can do, under ssh.client: auto."""

import contextlib
import json
import os
import subprocess

import pytest

from tests.cli import environment, gpubox
from tests.e2e.box import ANY_DISK, inside_the_lab
from tests.lab import packages
from tests.lab.guest import PASSWORD
from tests.lab.system import sh, until

CODE_MODULE = """
int pam_prompt(void *, int, char **, const char *, ...), strcmp(const char *, const char *);
int pam_sm_setcred() { return 0; }
int pam_sm_authenticate(void *pam) {
    char *typed = 0;
    return pam_prompt(pam, 1, &typed, "Verification code: ") || !typed || strcmp(typed, "246810") ? 7 : 0;
}
"""


class Setup:
    """A guest that is known only through an ssh_config, as the alias `lab`."""

    def __init__(self, box, short):
        self.box, self.folder, self.short, self.env = box, box.folder, short, {}
        self.config, self.known = box.folder / "config", box.folder / "seen"
        self.stack = contextlib.ExitStack()
        inventory = box.inventory.read_text()
        box.inventory.write_text(inventory.replace("identity_file:", "#").replace("known_hosts:", "#"))
        box.settings = {"ssh.config_file": self.config, "ssh.address": "lab"}
        self.known.write_text(f"{box.guest.address} {box.run('cat /etc/ssh/ssh_host_ed25519_key.pub')}\n")

    def configure(self, *lines):
        usual = [f"HostName {self.box.guest.address}", "User ocadmin", f"UserKnownHostsFile {self.known}"]
        self.config.write_text("Host lab\n" + "".join(f" {line}\n" for line in (*lines, *usual)))

    def ssh(self, *args, **env):
        return sh("ssh", "-F", self.config, *args, env=environment(**self.env, **env), stdin=subprocess.DEVNULL)

    def new_key(self, name, *flags):
        sh("ssh-keygen", "-q", "-N", "", "-f", self.folder / name, *flags or ["-t", "ed25519"])
        return self.folder / name

    def agent(self, *keys):
        path = self.short / "agent"
        process = self.stack.enter_context(subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL))
        self.stack.callback(process.terminate)
        until(path.exists)
        sh("ssh-add", *keys, env=environment(SSH_AUTH_SOCK=path))
        return path

    def open_master(self):
        """By a password that gpubox is not given."""
        self.configure(f"ControlPath {self.short}/%r", "ControlMaster auto", "ControlPersist yes")
        (askpass := self.folder / "askpass").write_text('#!/bin/sh\necho "$TYPED"\n')
        askpass.chmod(0o700)
        self.ssh("lab", "true", SSH_ASKPASS=askpass, SSH_ASKPASS_REQUIRE="force", TYPED=PASSWORD)
        self.stack.callback(self.ssh, "-O", "exit", "lab")

    def clients(self):
        """Which programs have connected to sshd, in order."""
        log = self.box.run("journalctl --sync; journalctl -q -ocat | grep -o 'remote software version [a-zA-Z]*' || :")
        return [line.split()[-1] for line in log.splitlines()]


@pytest.fixture
def setup(bare, tmp_path_factory):
    setup = Setup(bare, tmp_path_factory.mktemp("s"))
    with setup.stack:
        yield setup


def identity_agent(setup):
    setup.configure(f"IdentityAgent {setup.agent(packages.keys() / 'id_ed25519')}")


def certificate(setup):
    ca, key = setup.new_key("ca"), setup.new_key("key")
    sh("ssh-keygen", "-s", ca, "-I", "me", "-n", "ocadmin", f"{key}.pub")
    os.rename(f"{key}-cert.pub", setup.folder / "issued")
    setup.box.put("/etc/ssh/ca.pub", ca.with_suffix(".pub").read_text())
    setup.box.sshd("TrustedUserCAKeys /etc/ssh/ca.pub")
    setup.configure(f"IdentityFile {key}", f"CertificateFile {setup.folder}/issued")


def variable_in_a_path(setup):
    setup.env["KEYS"] = packages.keys()
    setup.configure("IdentityFile ${KEYS}/id_ed25519")


def pkcs8(setup):
    key = setup.new_key("key", "-t", "ecdsa", "-m", "PKCS8")
    setup.box.put("/home/ocadmin/.ssh/authorized_keys", key.with_suffix(".pub").read_text())
    setup.configure(f"IdentityFile {key}")


def ninth_in_the_agent(setup):
    setup.env["SSH_AUTH_SOCK"] = setup.agent(
        *(setup.new_key(f"key{n}") for n in range(8)), packages.keys() / "id_ed25519"
    )
    sh("install", "-m600", packages.keys() / "id_ed25519.pub", setup.folder)
    setup.configure("IdentitiesOnly yes", f"IdentityFile {setup.folder}/id_ed25519.pub")


def open_master(setup):
    setup.open_master()


def proxy_command(setup):
    setup.env["THERE"] = setup.box.guest.address
    # The first cat can outlive ssh, and must not then hold the pipe that the test reads to its end.
    relay = "exec 3<>/dev/tcp/$THERE/%p 2>/dev/null; cat <&3 & exec cat >&3"
    setup.configure(f"IdentityFile {packages.keys()}/id_ed25519", f"ProxyCommand bash -c '{relay}'")


def host_certificate(setup):
    ca, public = setup.new_key("ca"), setup.folder / "host.pub"
    public.write_text(setup.box.run("cat /etc/ssh/ssh_host_ed25519_key.pub"))
    sh("ssh-keygen", "-s", ca, "-h", "-I", "box", "-n", setup.box.guest.address, public)
    setup.box.put("/etc/ssh/host-cert.pub", (setup.folder / "host-cert.pub").read_text())
    setup.box.sshd("HostCertificate /etc/ssh/host-cert.pub")
    setup.known.write_text(f"@cert-authority * {ca.with_suffix('.pub').read_text()}")
    setup.configure(f"IdentityFile {packages.keys()}/id_ed25519", "StrictHostKeyChecking yes")


def post_quantum_only(setup):
    setup.box.sshd("KexAlgorithms sntrup761x25519-sha512@openssh.com")
    setup.configure(f"IdentityFile {packages.keys()}/id_ed25519")


def made_for_a_person(setup):
    lines = ["RemoteCommand tmux", "RequestTTY force", "LogLevel QUIET", "LocalForward 1 127.0.0.1:1", "BatchMode yes"]
    setup.configure(
        f"IdentityFile {packages.keys()}/id_ed25519", "IdentitiesOnly yes", "ExitOnForwardFailure yes", *lines
    )


SETUPS = [
    *(identity_agent, certificate, variable_in_a_path, pkcs8, ninth_in_the_agent, open_master, proxy_command),
    *(host_certificate, post_quantum_only, made_for_a_person),
]


@pytest.mark.parametrize("prepare", SETUPS)
def test_where_plain_ssh_gets_in(setup, prepare):
    prepare(setup)
    assert setup.ssh("-oRemoteCommand=none", "-oClearAllForwardings=yes", "lab", "echo in").strip() == "in"
    known = setup.known.read_text()
    assert "reconnecting" not in setup.box.inv("preflight", env=setup.env).err
    assert setup.known.read_text() == known and setup.box.journal_count("COMMAND=/usr/bin/python3") == 1


def test_fabric_carries_the_plain_case_and_openssh_logs_in_once(setup):
    setup.box.sshd("LogLevel DEBUG1")
    setup.known.unlink()
    setup.configure(
        f"IdentityFile {packages.keys()}/id_ed25519", "ServerAliveInterval 9", "KexAlgorithms -diffie-hellman-*"
    )
    assert "new host key" in setup.box.inv("preflight").err
    setup.configure(f"IdentityFile {packages.keys()}/id_ed25519", "IdentitiesOnly yes")
    setup.box.inv("preflight")
    setup.configure()  # no key, so that Fabric's login fails
    setup.box.inv("preflight", code=4)
    assert setup.clients() == ["paramiko", "OpenSSH", "paramiko", "OpenSSH"]


def test_a_known_hosts_path_with_a_space_is_checked(setup):
    known = setup.folder / "my hosts"
    lines = (f"IdentityFile {packages.keys()}/id_ed25519", f'UserKnownHostsFile "{known}" {setup.folder}/more')
    setup.configure("StrictHostKeyChecking yes", *lines)
    assert setup.box.inv("preflight", code=4).host["error"]["fix"] == f"check it, and add it to {known}"
    setup.configure(*lines)
    assert "SHA256:" in setup.box.inv("preflight").err and setup.box.guest.address in known.read_text()
    known.write_text(f"{setup.box.guest.address} {(packages.keys() / 'id_ed25519.pub').read_text()}")
    assert f"-f '{known}'" in setup.box.inv("preflight", code=4).host["error"]["fix"]
    assert "userknownhostsfile" in setup.box.inv("preflight", settings={"ssh.client": "fabric"}, code=2).err


def test_a_persons_master_carries_downloads_and_is_left_as_it_was(setup, world):
    setup.open_master()
    ports = setup.box.run("ss -Hltn")
    setup.box.inv("model", "--via", "controller", program=inside_the_lab(setup.box))
    assert setup.box.sha256() == world.model.sha256
    until(lambda: setup.box.run("ss -Hltn") == ports, 10)
    assert setup.ssh("lab", "echo in") == "in\n"


def test_where_ssh_cannot_share_a_connection(bare, world):
    """As on Windows. Here the cause is a folder too long for a socket."""
    (long := bare.folder / ("x" * 80)).mkdir()
    options = {"settings": {"ssh.client": "openssh"}, "env": {"TMPDIR": long}, "program": inside_the_lab(bare)}
    bare.inv("model", "--via", "controller", **options)
    assert bare.sha256() == world.model.sha256 and bare.journal_count("Accepted publickey") == 3
    assert not list(long.iterdir())


def test_a_one_time_code_is_asked_for_in_its_own_words_and_gets_no_password(setup):
    box = setup.box
    box.run("gcc-14 -shared -fPIC -xc -o /etc/ssh/code.so -", input=CODE_MODULE)
    box.run("sed -i 's|^@include common-auth|auth required /etc/ssh/code.so|' /etc/pam.d/sshd")
    box.sshd("KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive")
    for more in ([], ["IdentitiesOnly yes"]):  # Fabric tries first, or does not
        setup.configure(f"IdentityFile {packages.keys()}/id_ed25519", *more)
        assert "Verification code" in box.inv("preflight", env={"GPUBOX_SSH_PASSWORD": "246810"}, code=4).err
    (program := box.folder / "askpass").write_text("#!/bin/sh\necho 246810\n")
    program.chmod(0o755)
    assert box.inv("preflight", env={"SSH_ASKPASS": program, "SSH_ASKPASS_REQUIRE": "force"}).host["ok"]
    terminal = box.terminal("preflight")
    terminal.expect("Verification code: ")
    terminal.sendline("246810")
    rest = terminal.read()
    assert terminal.wait() == 0 and "code" not in rest and "246810" not in rest
    assert json.loads((box.folder / "stdout").read_text())["hosts"][0]["ok"]


def test_an_alias_from_an_included_file_through_a_jump_host(boot):
    gate, inner = boot(), boot()
    inner.run(f"echo 'AllowUsers *@{gate.guest.address}' >> /etc/ssh/sshd_config; systemctl restart ssh")
    config, included = inner.folder / "config", inner.folder / "more"
    config.write_text(
        f"Include {included}\nHost *\n User ocadmin\n ProxyJump none\n IdentityFile /absent\n"
        f" IdentityFile {packages.keys() / 'id_ed25519'}\n UserKnownHostsFile {inner.folder / 'seen'}\n"
    )
    included.write_text(
        f"Host gate\n HostName {gate.guest.address}\nHost gpu\n HostName {inner.guest.address}\n ProxyJump gate\n"
    )
    options = ["--set", f"ssh.config_file={config}", *ANY_DISK]
    assert "ok      preflight" in gpubox("preflight", "--host", "gpu", *options, cwd=inner.folder).out
    assert len((inner.folder / "seen").read_text().splitlines()) == 2
    gpubox("preflight", "--host", inner.guest.address, *options, cwd=inner.folder, code=4)


def test_a_jump_host_takes_the_password_and_the_inventorys_known_hosts(boot):
    gate, inner = boot(), boot()
    gate.run("rm /home/ocadmin/.ssh/authorized_keys")
    (inner.folder / "config").write_text(f"Host {inner.guest.address}\n ProxyJump ocadmin@{gate.guest.address}\n")
    options = {"settings": {"ssh.config_file": inner.folder / "config"}, "env": {"GPUBOX_SSH_PASSWORD": PASSWORD}}
    assert inner.inv("preflight", **options).err.count("SHA256:") == 2
    assert len((inner.folder / "known_hosts").read_text().splitlines()) == 2
    gate.run("cd /etc/ssh; rm ssh_host_*; ssh-keygen -A; systemctl restart ssh")
    assert f"-R {gate.guest.address} " in inner.inv("preflight", code=4, **options).host["error"]["fix"]


@pytest.mark.parametrize("way", ["ProxyJump gate", "ProxyCommand ssh -F {config} gate bash -c \"'{relay}'\""])
def test_a_jump_hosts_changed_key_exits_4_though_its_config_would_let_it_pass(bare, way):
    config, seen, key = bare.folder / "config", bare.folder / "seen", packages.keys() / "id_ed25519"
    relay = "exec 3<>/dev/tcp/127.0.0.1/22; cat <&3 & cat >&3; kill %%1"
    config.write_text(
        f"Host gate\n HostKeyAlias the-gate\nHost gpu\n {way.format(config=config, relay=relay)}\n"
        f"Host *\n HostName {bare.guest.address}\n User ocadmin\n IdentityFile {key}\n"
        f" UserKnownHostsFile {seen}\n StrictHostKeyChecking no\n"
    )
    argv = "preflight", "--json", "--host", "gpu", "--set", f"ssh.config_file={config}", *ANY_DISK
    assert gpubox(*argv, cwd=bare.folder).host["ok"]
    seen.write_text(f"the-gate {key.with_suffix('.pub').read_text()}")
    assert "-R the-gate " in gpubox(*argv, cwd=bare.folder, code=4).host["error"]["fix"]

"""One guest: systemd under nspawn, on an overlay, in its own namespaces."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

from . import images, packages
from .system import HERE, cached, sh, until, write
from .world import NAMES

V100 = "0x10de,0x1db1,Tesla V100-SXM2-16GB,16384,7,7.0\n"
BI150 = "0x1e3e,0x0003,Iluvatar BI-V150S,32768,68,\n"
PATH = "/usr/local/sbin:/usr/sbin:/usr/bin"
PASSWORD = "lab pass'word $HOME"

BOOT = """
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work,redirect_dir=on" root
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn -b -D root -M "$2" --register=no --keep-unit \
    --capability="$3" --link-journal=no --console=passive --resolv-conf=off --timezone=off
"""
# With a small table of sockets of its own, where the kernel can. Reading /proc/net/tcp walks the whole table.
NEW_NETWORK = 'echo 1024 > /proc/sys/net/ipv4/tcp_child_ehash_entries || true; ip netns add "$0"'
HARDWARE_UNIT = """[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/lab-hardware
[Install]
WantedBy=sysinit.target
"""
SETUP = """
useradd -m -s /bin/bash ocadmin
for home in /root /home/ocadmin; do install -D -m 600 /etc/lab/key.pub $home/.ssh/authorized_keys; done
chown -R ocadmin: /home/ocadmin
chpasswd < /etc/lab/password
update-ca-certificates
ln -s lab-hardware /usr/local/sbin/modprobe
systemctl enable lab-hardware.service
systemctl mask console-getty.service
dpkg -i /opt/pool/*.deb
rm -rf /opt/pool /etc/apt/sources.list /etc/apt/apt.conf.d/99mmdebstrap /etc/ssh/ssh_host_*
"""
# What has no use in a container, and would cost time at each boot, login, apt run or reload of systemd.
TRIM = """
rm /etc/apt/apt.conf.d/70debconf /etc/update-motd.d/* /lib/systemd/system-generators/*
rm -r /etc/systemd/system/getty.target.wants /etc/systemd/system/timers.target.wants /etc/systemd/system/*/remote-fs.*
cd /lib/systemd/system
find sysinit.target.wants multi-user.target.wants sockets.target.wants timers.target.wants -type l \\
    ! -name 'dbus.*' ! -name 'systemd-journald*' ! -name 'systemd-journal-flush.*' ! -name 'systemd-machine-id-*' \\
    ! -name 'systemd-tmpfiles-setup.*' ! -name 'systemd-user-sessions.*' -delete
"""
# Guests share a few cores, on which OpenMP's threads would spend their time waiting for each other.
ONE_THREAD = "[Manager]\nDefaultEnvironment=OMP_THREAD_LIMIT=1\n"


def layers(suite):
    """The overlay's lower folders for a guest where the runbook begins, topmost first."""
    base, archive, keys = images.debian(suite) / "root", packages.ubuntu(suite), packages.keys()

    def make(folder):
        upper = folder / "upper"
        path = "ubuntu" if suite == "trixie" else f"ubuntu-{suite}"
        files = {
            "/usr/lib/os-release": 'PRETTY_NAME="Ubuntu 24.04 LTS"\nID=ubuntu\nVERSION_ID="24.04"\n',
            "/etc/apt/sources.list.d/ubuntu.sources": (
                f"Types: deb\nURIs: http://archive.ubuntu.com/{path}/\nSuites: noble\nComponents: main\n"
                "Signed-By: /usr/share/keyrings/lab.gpg\n"
            ),
            "/usr/share/keyrings/lab.gpg": (keys / "archive.gpg").read_bytes(),
            "/usr/local/share/ca-certificates/lab.crt": (keys / "ca.crt").read_bytes(),
            "/etc/pip.conf": "[global]\nindex-url = https://wheels.test/simple\ncert = /etc/ssl/certs/lab.pem\n",
            "/etc/sudoers.d/ocadmin": "ocadmin ALL=(ALL) NOPASSWD: ALL\n",
            "/etc/ssh/sshd_config.d/lab.conf": "LogLevel VERBOSE\nMaxStartups 100\n",
            "/etc/resolv.conf": "",
            "/etc/systemd/system.conf.d/lab.conf": ONE_THREAD,
            "/etc/systemd/system/lab-hardware.service": HARDWARE_UNIT,
            "/usr/local/sbin/lab-hardware": (HERE / "standins/hardware.sh").read_text(),
            "/etc/lab/key.pub": (keys / "id_ed25519.pub").read_text(),
            "/etc/lab/password": f"ocadmin:{PASSWORD}\n",
            "/etc/lab/cards": V100 * 2,
            "/etc/lab/load-seconds": "0.3",
            "/etc/lab/edge-seconds": "0",
        }
        write(upper, files)
        shutil.copytree(archive / "pool", upper / "opt/pool")
        for name in packages.LARGE_PROGRAMS:
            sh("install", "-D", images.toolkit() / name, f"{upper}{packages.PREINSTALLED}/{name}")
        for name in ("work", "root"):
            (folder / name).mkdir()
        mount = f"mount -t overlay overlay -o lowerdir={base},upperdir=upper,workdir=work root"
        sh("unshare", "--mount", "sh", "-ec", f'{mount}; chroot root sh -ec "$0"', SETUP + TRIM, cwd=folder)

    return [
        cached(f"layer-{suite}", [Path(__file__), HERE / "standins/hardware.sh", archive.name], make) / "upper",
        base,
    ]


class Guest:
    patience = 1  # seconds to wait for sshd's greeting

    def __init__(self, lab, number, lower, files=None):
        self.lab, self.lower = lab, lower
        self.capability = "CAP_NET_ADMIN"  # from its next boot on. Without it, it can make no network namespace
        self.name = f"{lab.name}g{number}"
        self.address = f"{lab.subnet}.{number}"
        self.folder = lab.folder / self.name
        self.cgroup = lab.cgroup / self.name
        self.launcher = None
        for name in ("upper/etc/ssh", "work", "root"):
            (self.folder / name).mkdir(parents=True)
        hosts = f"127.0.0.1 localhost {self.name}\n{lab.world.address} {' '.join(NAMES)}\n"
        write(self.folder / "upper", {"/etc/hosts": hosts, "/etc/hostname": self.name, **(files or {})})
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "upper/etc/ssh/ssh_host_ed25519_key")
        sh("unshare", "--net", "sh", "-ec", NEW_NETWORK, self.name)
        mac = f"02:00:00:00:00:{number:02x}"
        outside = f"""link add {self.name} type veth peer name eth0 address {mac} netns {self.name}
            link set {self.name} master {lab.name} up"""
        sh("ip", "-batch", "-", input=outside)
        sh(
            "ip",
            "-n",
            self.name,
            "-batch",
            "-",
            input=f"addr add {self.address}/24 dev eth0\nlink set eth0 up\nlink set lo up",
        )
        self.power = threading.Lock()
        try:
            self.boot()
        except BaseException:
            self.cut_power()  # the folder stays until the lab ends, for its console
            raise

    def boot(self):
        self.launch()
        until(self.answers, what=f"{self.name} to boot")

    def launch(self):
        self.cgroup.mkdir(parents=True)
        namespaces = "unshare --mount --cgroup --pid --fork --kill-child --mount-proc --propagation private"
        script = (
            f'echo $$ > {self.cgroup}/cgroup.procs; exec nsenter --net=/run/netns/{self.name} {namespaces} sh -ec "$@"'
        )
        argv = ["sh", "-ec", script, "-", BOOT, "-", ":".join(map(str, self.lower)), self.name, self.capability]
        with open(self.folder / "console", "a") as console:
            self.launcher = subprocess.Popen(
                argv, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=console, stderr=console, start_new_session=True
            )
        threading.Thread(target=self.firmware, args=[self.launcher], daemon=True).start()

    def firmware(self, launcher):
        """nspawn exits with 133 when the guest reboots."""
        if launcher.wait() == 133:
            with self.power:
                if self.launcher is launcher:
                    remove_cgroup(self.cgroup)
                    self.launch()

    def answers(self):
        with contextlib.suppress(OSError), socket.create_connection((self.address, 22), 1) as link:
            link.settimeout(self.patience)
            return link.recv(3) == b"SSH"

    def cut_power(self):
        with self.power:
            launcher, self.launcher = self.launcher, None
            if launcher:
                remove_cgroup(self.cgroup)
                launcher.wait()

    def reboot(self):
        before = self.launcher
        self.run("systemctl reboot", check=False)
        until(lambda: self.launcher is not before and self.answers(), what="the reboot")

    def link(self, up):
        """A link that is down swallows packets: neither end is told."""
        sh("ip", "link", "set", self.name, *(["master", self.lab.name] if up else ["nomaster"]))

    def destroy(self):
        self.cut_power()
        sh("ip", "link", "del", self.name)
        sh("ip", "netns", "del", self.name)
        shutil.rmtree(self.folder)

    def enter(self, user="root"):
        """The start of a command that runs inside the guest, without SSH."""
        init = (self.cgroup / "payload/init.scope/cgroup.procs").read_text().split()[0]
        inside = ["nsenter", "-t", init, *"-m -u -i -n -p env -i --chdir=/root HOME=/root".split(), f"PATH={PATH}"]
        if user == "root":
            return inside
        return [*inside, "runuser", "-u", user, "--", "sh", "-c", 'cd; exec "$@"', "-"]

    def run(self, script, user="root", check=True, **options):
        done = subprocess.run([*self.enter(user), "bash", "-ec", script], capture_output=True, text=True, **options)
        assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def put(self, path, text):
        self.run(f'mkdir -p "$(dirname {path})"; cat > {path}', input=text)

    def show(self, name, unit="ninfer"):
        return self.run(f"systemctl show --value -p {name} {unit}")

    def add_repository(self, folder):
        """Offer apt the debs that lie in this folder."""
        debs = [path.name for path in folder.glob("*.deb")]
        archive = subprocess.check_output(["tar", "-c", *debs], cwd=folder)
        subprocess.run([*self.enter(), "tar", "-x", "--one-top-level=/opt/debs"], input=archive, check=True)
        index = "".join(sh("apt-ftparchive", "packages", name, cwd=folder) for name in debs)
        self.put("/opt/debs/Packages", index)
        self.put("/etc/apt/sources.list.d/debs.list", "deb [trusted=yes] file:/opt/debs ./\n")

    def add_iluvatar(self, sdk="/usr/local/corex-4.3.8"):
        self.put(f"{sdk}/bin/ixsmi", (HERE / "standins/ixsmi.sh").read_text())
        self.run(f"cd {sdk}; chmod +x bin/ixsmi; install -D /usr/lib/x86_64-linux-gnu/libdl.so.2 lib64/libcuda.so.1")
        self.run("cat >> /etc/lab/cards; lab-hardware", input=BI150)


def remove_cgroup(cgroup):
    """End, by id, the processes in a cgroup of the lab's making, and remove it."""

    def gone():
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with contextlib.suppress(OSError):
                for pid in Path(folder, "cgroup.procs").read_text().split():
                    os.kill(int(pid), signal.SIGKILL)
                os.rmdir(folder)
        return not cgroup.exists()

    until(gone, what=f"{cgroup} to empty")

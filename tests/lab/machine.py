"""A guest under a real kernel, in qemu's emulation. Its power cuts lose what has not been written to its disk."""

import subprocess

from . import packages
from .guest import PATH, Guest
from .system import install_tools, sh, until

TOOLS = {"qemu-system-x86_64": "qemu-system-x86", "mkfs.ext4": "e2fsprogs"}
NETWORK_UNIT = """[Unit]
Before=network.target
[Service]
Type=oneshot
ExecStart=sh -c "ip address add {address}/24 dev eth0; ip link set eth0 up"
"""
COPY = """
mount -t overlay overlay -o "lowerdir=$0,upperdir=upper,workdir=work,redirect_dir=on" root
ln -s ../lab-network.service root/etc/systemd/system/multi-user.target.wants/
truncate -s 16G disk; mkfs.ext4 -q disk; mkdir mounted; mount -o loop disk mounted
cp -a root/. mounted; umount mounted
"""
# The machine takes the place of the namespace's own interface.
BRIDGE = """address flush dev eth0
link set eth0 address 02:00:00:00:01:00
link add bridge type bridge
tuntap add tap mode tap
link set eth0 master bridge
link set tap master bridge up
link set bridge up"""
# One processor: two in threads can make the kernel panic as it patches its code, and two in one thread are slow.
QEMU = """qemu-system-x86_64 -accel tcg -smp 1 -m 2048 -nodefaults -display none -serial file:console
-drive file=disk,if=virtio,format=raw -device virtio-rng-pci -netdev tap,id=net,ifname=tap,script=no""".split()
# ext4 commits by itself only every ten minutes, so that a missing fsync is not hidden by luck.
KERNEL_OPTIONS = "root=/dev/vda rw rootflags=commit=600 console=ttyS0 quiet net.ifnames=0"


class Machine(Guest):
    patience = 120  # each connection that is given up costs a slow machine a new process

    def __init__(self, lab, number, lower, boot_folder):
        install_tools(TOOLS)
        [self.kernel], [self.initrd] = boot_folder.glob("vmlinuz-*"), boot_folder.glob("initrd.img-*")
        self.mac = f"02:00:00:00:00:{number:02x}"
        unit = NETWORK_UNIT.format(address=f"{lab.subnet}.{number}")
        super().__init__(lab, number, lower, {"/etc/systemd/system/lab-network.service": unit})

    def boot(self):
        if not (self.folder / "disk").exists():
            sh("unshare", "--mount", "sh", "-ec", COPY, ":".join(map(str, self.lower)), cwd=self.folder)
            sh("ip", "-n", self.name, "-batch", "-", input=BRIDGE)
        self.cgroup.mkdir(parents=True)
        script = f'echo $$ > {self.cgroup}/cgroup.procs; exec nsenter --net=/run/netns/{self.name} "$@"'
        argv = [*QEMU, "-device", f"virtio-net-pci,netdev=net,mac={self.mac}", "-kernel", self.kernel]
        argv += ["-initrd", self.initrd, "-append", KERNEL_OPTIONS]
        # In the tests' own session it would share one turn of the scheduler with all of them.
        options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "start_new_session": True}
        self.launcher = subprocess.Popen(["sh", "-ec", script, "-", *argv], **options)
        until(self.answers, 900, f"{self.name} to boot")
        self.run("systemctl is-system-running --wait", check=False)

    def enter(self, user="root"):
        options = "-F /dev/null -q -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oServerAliveInterval=20"
        ssh = f"ssh {options} -i {packages.keys() / 'id_ed25519'} {user}@{self.address}"
        return ["bash", "-c", f'exec {ssh} PATH={PATH} "${{@@Q}}"', "-"]

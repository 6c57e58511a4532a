"""The TCP connection under SSH. It is apart so that sshd can be starting while Fabric is still being imported."""

import socket

from gpubox.remote.agent import LinkLost
from gpubox.remote.ssh_config import Destination


def dial(where: Destination) -> socket.socket:
    try:
        line = socket.create_connection((where.address, where.port), where.timeout)
    except OSError as error:
        raise LinkLost(f"cannot connect to {where.name}: {error}") from None
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return line

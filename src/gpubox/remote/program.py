"""A program on this machine, as a stream: what it is sent, and all that it prints."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading


class Program:
    """A thread reads its pipe, since on Windows a pipe cannot time out."""

    def __init__(self, argv: list[str], environment: dict[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,  # out of reach of the terminal, and of Ctrl-C
        )
        self.chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.unread = b""
        self.ended = False
        self.seconds: float | None = None
        threading.Thread(target=self.pump, daemon=True).start()

    def pump(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            while chunk := os.read(output.fileno(), 1 << 16):
                self.chunks.put(chunk)
        self.chunks.put(b"")

    def settimeout(self, seconds: float) -> None:
        self.seconds = seconds

    def recv(self, size: int) -> bytes:
        if not (self.unread or self.ended):
            try:
                self.unread = self.chunks.get(timeout=self.seconds)
            except queue.Empty:
                if self.process.poll() is None:  # or else a child of it has kept the pipe open
                    raise TimeoutError from None
            self.ended = not self.unread
        data = self.unread[:size]
        self.unread = self.unread[size:]
        return data

    def sendall(self, data: bytes) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(data)
            self.process.stdin.flush()
        except ValueError:
            raise BrokenPipeError from None

    def finish(self, seconds: float) -> tuple[int, str]:
        """Return its exit code and its output. It is killed if it takes longer than this."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.close()
        self.settimeout(1)
        return self.process.returncode, b"".join(iter(lambda: self.recv(1 << 16), b"")).decode(errors="replace")

    def close(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                if sys.platform == "win32":
                    self.process.kill()
                else:
                    os.killpg(self.process.pid, signal.SIGKILL)  # with its ProxyCommand
        self.process.wait()
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()

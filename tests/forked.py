"""Runs gpubox in a fork of a process that has already imported it, which saves half a second for each command.

The fork has its own pid, pipes, variables and folder, and calls the same main() as the installed command.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from gpubox.__main__ import main

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.preloaded"])


def run(argv, env, cwd, pipes):
    for number, pipe in enumerate(pipes):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    sys.stdin = open(0, closefd=False)
    sys.stdout = open(1, "w", closefd=False)
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = argv
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave them out


class Forked:
    """As much of subprocess.Popen as the tests use."""

    def __init__(self, argv, env, cwd):
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = (context.Pipe(False) for _ in range(3))
        self.child = context.Process(target=run, args=[argv, env, cwd or os.getcwd(), [their_in, their_out, their_err]])
        self.child.start()
        self.pid = self.child.pid
        self.stdin = open(os.dup(our_in.fileno()), "w")
        self.stdout, self.stderr = (open(os.dup(pipe.fileno())) for pipe in (our_out, our_err))
        for pipe in (their_in, our_in, our_out, their_out, our_err, their_err):
            pipe.close()

    @property
    def returncode(self):
        return self.child.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self.child.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("gpubox", timeout)
        return self.returncode

    def communicate(self, input=None, timeout=None):
        readers = ThreadPoolExecutor()
        texts = [readers.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        readers.shutdown(wait=False)
        with self.stdin:
            self.stdin.write(input or "")
        self.wait(timeout)
        return [text.result(timeout) for text in texts]

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.child.kill()

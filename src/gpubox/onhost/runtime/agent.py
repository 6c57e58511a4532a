"""The host's end of one SSH command. It loads this package, answers calls, and ends with the connection.

A request is a JSON line of calls, and an empty line is a ping. This file is run before the package can be imported.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import importlib
import json
import os
import queue
import signal
import sys
import threading
import zipimport
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MARK = "@gpubox "
CODE = "/var/lib/gpubox/code"
SILENCE = 20  # seconds without a ping after which the controller counts as gone
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"  # first, so that a probe sees what a job will use
ENVIRONMENT = {"LC_ALL": "C.UTF-8", "LANGUAGE": "", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


class Sources:
    """An import hook for onhost: from the host's compiled copy if it has one, or else from the sources.

    That copy is not put on sys.path: before Python 3.10, a thread may see another's import from a zip half done.
    """

    def __init__(self, archive: str, sources: dict[str, str]) -> None:
        self.archive = archive
        self.sources = sources
        self.is_compiled = not sources or is_intact(archive)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "onhost":
            return None
        return ModuleSpec(name, self, is_package=self.is_package(name))  # type: ignore[arg-type]

    def importer(self, name: str) -> zipimport.zipimporter:
        return zipimport.zipimporter("/".join([self.archive, *name.split(".")[:-1]]))

    def is_package(self, name: str) -> bool:
        if self.is_compiled:
            return self.importer(name).is_package(name)
        return f"{name.replace('.', '/')}/__init__.py" in self.sources

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.replace(".", "/")
        if self.is_compiled:
            code = self.importer(module.__name__).get_code(module.__name__)
        else:
            file = f"{path}/__init__.py" if hasattr(module, "__path__") else f"{path}.py"
            code = compile(self.sources[file], file, "exec")
        exec(code, module.__dict__)


def code_path(sources: dict[str, str]) -> str:
    """Return where the host keeps these sources, compiled, once a run has started a job."""
    return f"{CODE}/{hashlib.sha256(''.join(sources.values()).encode()).hexdigest()[:12]}.pyz"


def checksum_line(archive: bytes) -> bytes:
    """Return the CRC line that is prepended to the zip. zipimport skips it, and does not detect damage by itself."""
    return b"%08x\n" % zlib.crc32(archive)


def is_intact(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            checksum = file.read(9)
            archive = file.read()
    except OSError:
        return False
    return bool(archive) and checksum == checksum_line(archive)


def function_named(name: str) -> Any:
    """Import "folder.module:function" of this package."""
    module, function = name.split(":")
    return getattr(importlib.import_module(f"onhost.{module}"), function)


def perform(name: str, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Call the function of this name, and return its value or its failure."""
    try:
        value = function_named(name)(*args, **kwargs)
        json.dumps(value)  # an unserializable value must fail here, where the error is reported to the caller
        return {"value": value}
    except Exception as error:
        return {"failure": importlib.import_module("onhost.runtime.errors").Failure.of(error).as_json()}


def perform_together(calls: list[Any]) -> list[Any]:
    """Make the calls side by side, each in a thread.

    Their modules are imported one after another, so that the first calls' programs run during the later imports.
    """
    answers: list[Any] = [None] * len(calls)

    def answer(index: int) -> None:
        answers[index] = perform(*calls[index])

    threads = [threading.Thread(target=answer, args=[index], daemon=True) for index in range(len(calls))]
    with importlib.import_module("onhost.runtime.probe_cache").enabled(len(calls) > 1):
        for thread, (name, _, _) in zip(threads, calls):
            with contextlib.suppress(Exception):  # the call itself reports it
                function_named(name)
            thread.start()
        for thread in threads:
            thread.join()
    return answers


def serve(archive: str, sources: dict[str, str]) -> None:
    """Answer calls until the input ends or falls silent. With no sources, the archive is known to be intact."""
    gc.set_threshold(100_000)  # most of the agent's objects are its code, and last to its end
    sys.meta_path.insert(0, Sources(archive, sources))
    vars(importlib.import_module("onhost")).update(ARCHIVE=archive, SOURCES=sources)
    os.environ.update(ENVIRONMENT, PATH=f"{SYSTEM_PATH}:{os.environ.get('PATH', '/bin')}")
    os.umask(0o022)
    link = os.fdopen(os.dup(1), "w")
    sending = threading.Lock()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send(line: str) -> None:
        with sending:
            print(line, file=link, flush=True)

    def work() -> None:
        while True:
            send(MARK + json.dumps(perform_together(json.loads(requests.get()))))

    def end(failure: Any) -> None:
        """End the agent when a thread has died, since its answer would never come."""
        sys.__excepthook__(failure.exc_type, failure.exc_value, failure.exc_traceback)
        os._exit(1)

    threading.excepthook = end
    threading.Thread(target=work, daemon=True).start()
    signal.alarm(SILENCE)
    for line in sys.stdin.buffer:
        signal.alarm(SILENCE)
        if line.strip():
            requests.put(line)
        else:
            send("")
            importlib.import_module("onhost.runtime.lock").renew()
    os._exit(0)

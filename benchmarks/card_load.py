"""Timing a server on this machine as `bench` does: gpubox's through its gateway, or a rival that is started here."""

import contextlib
import math
import statistics
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.real_card import gpubox
from gpubox.onhost.measure import bench
from gpubox.onhost.server import engine_api
from gpubox.onhost.server.running import Process
from gpubox.recipes.llama_cpp.engine import LlamaEngine

RIVAL_PORT = 18082
SERVER = {"request": LlamaEngine.request, "timed": {"ignore_eos": True}}
ANY_ANSWER = ["--skip-check", "answer"]  # a model of zeros writes one token over and over
# The instance may remember these from another benchmark.
NO_SETTINGS = [*ANY_ANSWER, "--unset", "serve.max_context,serve.slots,serve.cache_type,serve.extra_args"]


def installed_program():
    """The first word of the server's command."""
    return Path("/etc/systemd/system/card-check.service").read_text().partition("\nExecStart=")[2].split()[0]


def load_of(clients, prompt_tokens=1024, requests=1):
    return {"clients": clients, "requests": requests, "prompt_tokens": prompt_tokens, "output_tokens": 256}


def label_of(load):
    return f"{load['clients']} clients, {load['requests']} in a row"


def endpoint(port, model, keys=()):
    return Process(0, [], "127.0.0.1", port, model, list(keys), ["chat"], [], network="", closed=False, socket="")


@contextlib.contextmanager
def through_gateway(server):
    """`server` is that part of provision's JSON."""
    key = gpubox("keys", "--add", "card-load")[0]["key"]
    try:
        yield endpoint(urlsplit(server["url"]).port, server["model"], [key])
    finally:
        gpubox("keys", "--revoke", "card-load")


@contextlib.contextmanager
def rival(argv, model="any", **options):
    process = endpoint(RIVAL_PORT, model)
    argv = [*argv, "--host", "127.0.0.1", "--port", str(RIVAL_PORT)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            while engine_api.request(process, "/v1/models")[0] != 200:
                assert server.poll() is None, f"it did not start: {argv}"
                time.sleep(0.1)
            yield process
        finally:
            server.terminate()


def speeds(process, loads, rounds):
    """The median tokens a second under each load. A round of several requests in a row counts as so many."""
    medians = []
    for load in loads:
        sized = bench.sized(SERVER, process, load)
        bench.warm_up(SERVER, process, sized)
        count = math.ceil(rounds / load["requests"])
        rates = [bench.one_round(SERVER, process, sized)["tokens_per_second"] for _ in range(count)]
        print(f"  {label_of(load)}: {' '.join(f'{rate:.1f}' for rate in rates)}", flush=True)
        medians.append(statistics.median(rates))
    return medians


def goal(what, ours, theirs, least):
    verdict = "met" if ours / theirs >= least else "MISSED"
    print(f"{what}: {ours:.0f} against {theirs:.0f} is {ours / theirs:.3f}; {least} is {verdict}", flush=True)

"""The gateway with TLS against the very engine that is behind it, in turns, each on a connection that is open."""

import contextlib
import ctypes
import http.client
import json
import socket
import ssl
import statistics
import subprocess
import sys
import time

PAIRS, TOKENS = 150, 24


def answer(connection, key, model, tokens):
    """The milliseconds to the first token, and the tokens a second after it."""
    body = {"model": model, "messages": [{"role": "user", "content": "Write a very long story."}], "stream": True}
    body |= {"max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    with contextlib.closing(connection):
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        time.sleep(0.02)  # for the handshake to be over on both sides
        began = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), headers)
        arrivals = [time.perf_counter() for line in connection.getresponse() if b'"content":"' in line]
    assert len(arrivals) > tokens / 2
    return (arrivals[0] - began) * 1000, (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def connected(connection, network):
    """Its socket is made in this network namespace, and stays there."""
    with open(network) as file:
        assert not ctypes.CDLL(None).setns(file.fileno(), 0)
    connection.connect()
    return connection


def measure(ca, key, model, host_network, engine_network):
    """The engine is asked from inside its own network, so neither HAProxy nor the socket's proxy is in the way."""
    trust = ssl.create_default_context(cadata=ca)
    ways = {
        "gateway": lambda tokens: answer(
            connected(http.client.HTTPSConnection("127.0.0.1", 8443, context=trust), host_network), key, model, tokens
        ),
        "engine": lambda tokens: answer(
            connected(http.client.HTTPConnection("127.0.0.1", 8081), engine_network), "", model, tokens
        ),
    }
    pairs = [{name: ways[name](TOKENS) for name in sorted(ways, reverse=bool(n % 2))} for n in range(PAIRS)]
    figures = [
        [ours[0], theirs[0], ours[0] - theirs[0], ours[1], theirs[1], ours[1] / theirs[1]]
        for ours, theirs in ((pair["gateway"], pair["engine"]) for pair in pairs)
    ]
    print(json.dumps([statistics.median(column) for column in zip(*figures, strict=True)]))


def compare(lab):
    from benchmarks.harness import line, verdict
    from tests.e2e import snapshots
    from tests.e2e.box import Box, with_llama

    guest = lab.guest(over=snapshots.llama_serving(lab))
    try:
        box = with_llama(Box(guest, guest.folder / "controller"))
        box.settings = {"gateway.port": 8443, "gateway.names": "127.0.0.1", "serve.extra_args": "--threads 1"}
        model = box.llama("provision").host["server"]["model"]
        keys = [box.llama("keys", "--ca").host["ca"], box.llama("keys", "--add", "bench").host["key"]]
        engine = (guest.cgroup / "payload/system.slice/llama-cpp.service/cgroup.procs").read_text().split()[0]
        networks = [f"/run/netns/{guest.name}", f"/proc/{engine}/ns/net"]
        for work in ("one model", "two models"):
            if work == "two models":
                box.llama("provision", settings={"instance": "second", "serve.port": 9000, "serve.model_name": "other"})
            ours, theirs, more, our_rate, their_rate, ratio = json.loads(
                subprocess.check_output([sys.executable, "-m", __name__, *keys, model, *networks])
            )
            waits = f"{ours:.1f} ms", f"engine {theirs:.1f} ms", f"{more:+.1f} ms"
            line(f"Gateway, {work}: first token", *waits, "≤ 5 ms", verdict(more <= 5))
            rates = f"{our_rate:.1f}", f"engine {their_rate:.1f}", f"{ratio:.2f}"
            line(f"Gateway, {work}: tokens a second", *rates, "≥ 0.97", verdict(ratio >= 0.97))
    finally:
        guest.destroy()


if __name__ == "__main__":
    measure(*sys.argv[1:])

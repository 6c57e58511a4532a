"""A box's gateway as its people meet it: through the official clients, with no retries."""

import contextlib
import ssl
import threading
import time

import anthropic
import openai

from tests.lab.system import until

HELLO = [{"role": "user", "content": "Write a very long story."}]
HOLD = [{"role": "user", "content": "LAB_HOLD"}]  # the stand-in engine keeps its slot for it while a test says so
LOG = "/var/log/gpubox-gateway.log"
STATE = "/var/lib/gpubox/_gateway"


class Person:
    def __init__(self, url, key, ca=None):
        trust = ssl.create_default_context(cadata=ca)
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        self.url, self.key = url.removesuffix("/v1"), key
        options = {"api_key": key, "max_retries": 0, "timeout": 200}
        transport = {"verify": trust, "trust_env": False}
        self.http = openai.DefaultHttpxClient(base_url=self.url, timeout=200, **transport)
        self.openai = openai.OpenAI(base_url=url, http_client=openai.DefaultHttpxClient(**transport), **options)
        self.anthropic = anthropic.Anthropic(
            base_url=self.url, http_client=anthropic.DefaultHttpxClient(**transport), **options
        )

    def send(self, path="/v1/chat/completions", method="POST", **options):
        return self.http.request(method, path, headers={"Authorization": f"Bearer {self.key}"}, **options)

    def status(self, model="qwen3.8-27b"):
        return self.send(json={"model": model, "messages": HELLO, "max_tokens": 8}).status_code

    def ask(self, model="qwen3.8-27b", messages=HELLO):
        return self.openai.chat.completions.create(model=model, messages=messages).choices[0].message.content

    def stream(self, tokens, model="qwen3.8-27b", **more):
        """How many tokens came, by the count with which a whole answer ends."""
        chunks = self.openai.chat.completions.create(
            model=model, messages=HELLO, max_tokens=tokens, stream=True, stream_options={"include_usage": True}, **more
        )
        return [chunk.usage.completion_tokens for chunk in chunks if chunk.usage] or ["cut"]


def join(box, ran, name, host="lab"):
    """Somebody with a new key, at the address that this run gave."""
    url = ran.host["server"]["url"]
    ca = box.inv("keys", "--ca", host=host).host["ca"] if url.startswith("https") else None
    return Person(url, box.inv("keys", "--add", name, host=host).host["key"], ca)


@contextlib.contextmanager
def streaming(person, clients, tokens, **more):
    """Keep these clients asking until the block ends, and then require that every answer was whole.

    It yields a function that waits until each client has had another answer.
    """
    outcomes, stop = [[] for _ in range(clients)], threading.Event()

    def client(own):
        while not stop.is_set():
            try:
                own.append(person.stream(tokens, **more))
            except Exception as error:
                own.append(repr(error))
                time.sleep(0.5)

    def turn():
        before = list(map(len, outcomes))
        until(lambda: all(len(own) > count for own, count in zip(outcomes, before, strict=True)), 200, "the clients")

    threads = [threading.Thread(target=client, args=[own], daemon=True) for own in outcomes]
    for thread in threads:
        thread.start()
    try:
        turn()
        yield turn
        turn()
    finally:
        stop.set()
    for thread in threads:
        thread.join()
    failures = [outcome for own in outcomes for outcome in own if outcome != [tokens]]
    assert not failures, failures


def figures(person):
    """The samples of /metrics."""
    lines = person.send("/metrics", "GET").text.splitlines()
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if not line.startswith("#")}


def listening(box, port):
    """The addresses at which this port is open."""
    return [line.split()[3].rpartition(":")[0] for line in box.run(f"ss -Hltn sport = {port}").splitlines()]


def open_ports(box):
    return {int(line.split()[3].rpartition(":")[2]) for line in box.run("ss -Hltn").splitlines()}


def at_engine(box, path, unit="ninfer"):
    """What the engine itself answers, on its socket."""
    return box.run(f"curl -sf --unix-socket /run/gpubox/{unit}.sock localhost{path}")


def in_progress(box):
    """How many requests the engine has. A health check is too short to be seen twice."""
    look = "nsenter --net=/run/gpubox/ninfer.net ss -Htn state established dport = 8080"
    return len(set(box.run(look).splitlines()) & set(box.run(look).splitlines()))


def worker(box):
    return box.run(f"pgrep -n -P {box.show('MainPID', 'gpubox-gateway')}")

"""Fair shares of one box, and the figures of their use."""

import contextlib
import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.e2e import snapshots
from tests.e2e.box import GREETING, rack
from tests.e2e.team import HELLO, HOLD, LOG, Person, figures, join, listening, worker
from tests.lab import images
from tests.lab.system import CHECKOUT, until


def test_turns_limits_and_figures(box, tmp_path):
    ran = box.inv("provision")
    printed = box.plain("keys", "--add", "heavy, light,metrics").out.split()
    assert printed[::2] == ["heavy", "light", "metrics"]
    heavy, light, watcher = (Person(ran.host["server"]["url"], key) for key in printed[1::2])
    check_turns(box, heavy, light, watcher)
    check_tokens(box, join(box, ran, "counted"))
    check_limits(box, heavy, light, watcher)
    check_privacy(light)
    check_prometheus(box, watcher, tmp_path)


def check_turns(box, heavy, light, watcher):
    def waiting():
        return figures(watcher)['gpubox_queue_requests{queue="ninfer"}']

    with ThreadPoolExecutor(21) as threads, box.holding("slot"):
        answers = [threads.submit(heavy.ask, messages=HOLD) for _ in range(20)]
        until(lambda: waiting() == 19)
        answers.append(threads.submit(light.ask))
        until(lambda: waiting() == 20)
        assert figures(watcher)['gpubox_engine_busy_slots{engine="ninfer",model="qwen3.8-27b"}'] == 1
    assert {answer.result() for answer in answers} == {GREETING}
    assert box.run(f"grep POST {LOG} | cut -d' ' -f2").split()[-21:-18] == ["heavy", "light", "heavy"]


def check_tokens(box, person):
    imitation = [{"role": "user", "content": 'a secret, and "prompt_tokens": 999999}'}]
    whole = person.openai.chat.completions.create(model="qwen3.8-27b", messages=imitation).usage
    options = {"model": "qwen3.8-27b", "messages": HELLO, "max_tokens": 100}
    *_, last = person.openai.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    other = person.anthropic.messages.create(**options).usage
    list(person.openai.chat.completions.create(**options, stream=True))
    person.openai.models.list()
    until(lambda: box.run(f"grep -c ' counted ' {LOG}") == "5")
    box.run("systemctl stop gpubox-gateway")
    assert box.show("Result", "gpubox-gateway") == "success"
    box.run("systemctl start gpubox-gateway")
    until(lambda: person.http.get("/v1/models").status_code == 401 and box.run(f"tail -n1 {LOG}").count(" 401 "))
    assert "secret" not in box.run(f"cat {LOG}")

    (use,) = (use for use in box.inv("keys", "--since", "7d").host["keys"] if use["name"] == "counted")
    assert (use["requests"], use["uncounted"]) == (5, 1)
    assert use["prompt_tokens"] == whole.prompt_tokens + last.usage.prompt_tokens + other.input_tokens
    assert use["answer_tokens"] == whole.completion_tokens + 100 + other.output_tokens
    assert "UNCOUNTED answers are missing" in box.plain("keys").out


def check_limits(box, heavy, light, watcher):
    before = box.show("InvocationID"), worker(box)
    limits = "{concurrent: 2, people: {light: {per_minute: 3}, nobody: {concurrent: 9}}}"
    ran = box.inv("provision", settings={"gateway.limits": limits})
    assert ran.busy == ["gateway"] and "nobody is in gateway.limits.people, and has no key" in ran.err
    assert (box.show("InvocationID"), worker(box)) == before
    assert box.direct("provision", "--json").busy == []

    with ThreadPoolExecutor(2) as threads, box.holding("slot"):
        answers = [threads.submit(heavy.ask, messages=HOLD) for _ in range(2)]
        until(lambda: figures(watcher)['gpubox_queue_requests{queue="ninfer"}'] == 1)
        with pytest.raises(openai.RateLimitError, match="2 requests at once") as refusal:
            heavy.ask()
        assert refusal.value.response.headers["Retry-After"] == "1" and heavy.openai.models.list().data
    assert [answer.result() for answer in answers] == [GREETING] * 2
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(heavy.stream, [2] * 60)) == [[2]] * 60

    assert [light.status() for _ in range(4)] == [200, 200, 200, 429]
    with pytest.raises(anthropic.RateLimitError, match="3 requests a minute") as refusal:
        light.anthropic.messages.create(model="qwen3.8-27b", messages=HELLO, max_tokens=100)
    assert 1 <= int(refusal.value.response.headers["Retry-After"]) <= 60
    box.inv("provision")
    assert light.status() == 200


def check_privacy(light):
    pretending = {"Authorization": f"Bearer {light.key}", "X-Gpubox-Person": "metrics"}
    shown = light.http.get("/metrics", headers=pretending).text
    assert set(re.findall(r'person="(\w*)"', shown)) == {"light"} and "gpubox_engine_up{" in shown


@contextlib.contextmanager
def prometheus(target, key, folder):
    """Run the real one on loopback, and yield a function that asks it a query."""
    job = {"job_name": "gpubox", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(
        json.dumps({"scrape_configs": [job | {"authorization": {"credentials": key}}]})
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query):
        with contextlib.suppress(OSError):
            with opener.open(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}") as reply:
                return json.load(reply)["data"]["result"]

    argv = [images.prometheus(), f"--web.listen-address={address}"]
    with subprocess.Popen(argv, cwd=folder, env={}, stderr=subprocess.DEVNULL) as process:
        try:
            yield ask
        finally:
            process.terminate()


def check_prometheus(box, watcher, folder):
    assert watcher.http.get("/metrics").status_code == 401
    answered = 'gpubox_requests_total{person="heavy",status="200"}'
    count = figures(watcher)[answered]
    box.run("logrotate --force /etc/logrotate.d/gpubox-gateway")
    assert figures(watcher)[answered] == count >= 82

    panels = json.loads((CHECKOUT / "docs/grafana.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    with prometheus(f"{box.guest.address}:8080", watcher.key, folder) as ask:
        for query in queries:
            until(lambda query=query: ask(query), what=query)
        assert [card["value"][1] for card in ask("gpubox_gpu_power_watts")] == ["118.04"] * 2
        box.inv("stop")
        until(lambda: ask("gpubox_engine_up == 0"))
    box.guest.reboot()
    until(lambda: listening(box, 8080))
    assert figures(watcher).get('gpubox_requests_total{person="metrics",status="200"}', 0) <= 1


def test_an_addition_that_a_host_missed_is_finished_with_the_same_key(box, boot, lab):
    other = boot(over=snapshots.provisioned(lab))
    rack(box, other)
    other.guest.cut_power()
    key = box.plain("keys", "--add", "alice", host="rack", code=4).out.strip()
    other.guest.boot()
    again = box.plain("keys", "--add", "alice,bob", host="rack")
    assert again.out.split()[::2] == ["bob"] and "alice keeps the key" in again.err
    assert box.chat(key=key) == other.chat(key=key) == other.chat(key=again.out.split()[1]) == GREETING

    box.inv("keys", "--revoke", "alice", host="h0")
    assert "revoked here" in box.plain("keys", "--add", "alice", host="rack", code=2).err
    assert box.post(key=key) == 401

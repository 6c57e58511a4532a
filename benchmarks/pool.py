"""A pool against one box, with stand-in engines that only wait."""

import contextlib
import http.client
import json
import math
import socket
import ssl
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.harness import gpubox, guests, line, race, row, verdict
from tests.e2e.pools import PORT, Rack
from tests.lab.system import until

CLIENTS = 24
TOKENS = 120  # about half a second
PATIENCE = 12  # seconds of silence after which a client gives up
UNITS = ["gpubox-gateway", "gpubox-balancer"]


class Answer(NamedTuple):
    began: float
    first_token: float  # infinite if none came
    ended: float
    is_whole: bool


class Client(NamedTuple):
    address: str
    key: str
    trust: ssl.SSLContext

    def connect(self, seconds=100):
        connection = http.client.HTTPSConnection(self.address, PORT, timeout=seconds, context=self.trust)
        connection.connect()
        connection.sock.settimeout(seconds)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def ask(self, tokens=TOKENS, connection=None, seconds=100):
        messages = [{"role": "user", "content": str(time.time())}]
        body = json.dumps({"model": "qwen3.8-27b", "messages": messages, "stream": True, "max_tokens": tokens})
        began = time.perf_counter()
        arrivals = []
        with contextlib.suppress(OSError, http.client.HTTPException):
            with contextlib.closing(connection or self.connect(seconds)) as link:
                link.request("POST", "/v1/chat/completions", body.encode(), {"Authorization": f"Bearer {self.key}"})
                arrivals += (time.perf_counter() for event in link.getresponse() if b'"content"' in event)
        return Answer(began, min(arrivals, default=math.inf), time.perf_counter(), len(arrivals) == tokens)


@contextlib.contextmanager
def load(client, count):
    """Keep so many clients asking, and yield the list of their answers."""
    answers = []
    stop = threading.Event()

    def ask():
        while not stop.is_set():
            answers.append(client.ask())
            stop.wait(0 if answers[-1].is_whole else 0.2)

    threads = [threading.Thread(target=ask) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        until(lambda: len(answers) > 3)
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def answers_a_second(client, seconds=12):
    with load(client, CLIENTS) as answers:
        time.sleep(seconds)
        ends = [answer.ended for answer in answers if answer.is_whole]
    return (len(ends) - 3) / (ends[-1] - ends[2])


def client_of(rack, name, address, host="h0"):
    (key,) = rack.add_keys(name, host)
    return Client(address, key, ssl.create_default_context(cadata=rack.authority(host)))


def throughput(pooled, alone):
    ours = answers_a_second(pooled)
    theirs = answers_a_second(alone)
    figures = f"{ours:.2f}", f"one box {theirs:.2f}", f"{ours / theirs:.2f}"
    line("Three boxes: answers a second", *figures, "≥ 2.8", verdict(ours / theirs >= 2.8))


def first_token(client):
    connection = client.connect()
    time.sleep(0.02)  # for the handshake to be over on both sides
    answer = client.ask(2, connection)
    return 1000 * (answer.first_token - answer.began)


def hop(rack, pooled, alone):
    """The member that is asked has its own engine stopped, so each request goes on to another."""
    rack.inv("stop", host="h0")
    time.sleep(6)
    through = pooled._replace(address=rack.boxes["h0"].guest.address)
    pairs = [(first_token(through), first_token(alone)) for _ in range(150)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    more = statistics.median(one - other for one, other in pairs)
    line(
        "A hop: first token",
        f"{ours:.1f} ms",
        f"one box {theirs:.1f} ms",
        f"{more:+.1f} ms",
        "< 5 ms",
        verdict(more < 5),
    )
    rack.inv("start", host="h0")


def light_user(work, heavy, light):
    """It has waited for more than one answer if any began and ended during its wait."""
    with load(heavy, 20) as answers:
        waits = []
        for _ in range(10):
            connection = light.connect()
            time.sleep(0.1)  # or it would come in the very instant in which its last answer has freed the slot
            waits.append(light.ask(2, connection))
    passed = sum(wait.began < other.first_token < other.ended < wait.first_token for wait in waits for other in answers)
    longest = max(wait.first_token - wait.began for wait in waits)
    length = statistics.median(answer.ended - answer.first_token for answer in answers)
    times = f"longest wait {longest:.2f} s, one answer {length:.2f} s"
    line(f"A light user, {work}: answers that went before it", passed, times, "", 0, verdict(not passed))


def rolling_change(rack, pooled):
    rack.common["serve"] = {"max_context": 4096}
    rack.write_inventory(["h0", "h1", "h2"])
    with load(pooled, CLIENTS) as answers:
        rack.inv("provision", "--batch", "1", host="rack")
    failed = sum(not answer.is_whole for answer in answers)
    line("A rolling change: failed requests", failed, f"of {len(answers)}", "", 0, verdict(not failed))


def power_cut(rack, pooled, work, name):
    """Send a request every 0.4 s. Take the longest wait for a first token, or the time until none fails any more."""
    with ThreadPoolExecutor(50) as threads:
        futures = []
        for number in range(40):
            if number == 5:
                cut = time.perf_counter()
                rack.cut_power(name)
            futures.append(threads.submit(pooled.ask, seconds=PATIENCE))
            time.sleep(0.4)
    answers = [future.result() for future in futures]
    later = [answer for answer in answers if answer.began > cut]
    last_failure = max((answer.began for answer in later if not answer.is_whole), default=cut)
    again = min(answer.first_token for answer in later if answer.is_whole and answer.began > last_failure) - cut
    seconds = max(again, *(answer.first_token - answer.began for answer in later if answer.is_whole))
    cut_off = sum(not answer.is_whole for answer in answers if answer.began < cut)
    failures = f"{cut_off} in progress and {sum(not answer.is_whole for answer in later)} later ones failed"
    line(
        f"Power cut of {work}: new requests served within",
        f"{seconds:.1f} s",
        failures,
        "",
        "≤ 10 s",
        verdict(seconds <= 10),
    )
    rack.power_on(name)
    until(lambda: rack.inv("status", "--check", host="rack", code=None).code == 0, 100)


def compare(lab):
    with guests(lab, 4) as boxes:
        rack = Rack(boxes)
        rack.write_inventory(["h0", "h1", "h2"], h3={"gateway": {"port": PORT}})
        rack.offer_keepalived()
        rack.inv("provision", host="all")
        pooled = client_of(rack, "heavy", rack.address)
        alone = client_of(rack, "heavy", boxes[3].guest.address, "h3")
        throughput(pooled, alone)
        hop(rack, pooled, alone)
        light_user("one box", alone, client_of(rack, "light", alone.address, "h3"))
        light_user("three boxes", pooled, client_of(rack, "light", rack.address))
        rolling_change(rack, pooled)
        power_cut(rack, pooled, "the box with the address", *rack.holders())
        power_cut(rack, pooled, "another box", next(name for name in ("h0", "h1") if name not in rack.holders()))


def memory_of(box):
    """The private memory of a member's two HAProxy workers, in MB."""
    pids = " ".join(box.run(f"pgrep -P {box.show('MainPID', unit)}") for unit in UNITS)
    return (
        int(
            box.run(
                f"for p in {pids}; do grep ^Pss_Anon /proc/$p/smaps_rollup; done | awk '{{n += $2}} END {{print n}}'"
            )
        )
        / 1000
    )


def costs(lab, members, keys):
    with guests(lab, members) as boxes:
        rack = Rack(boxes, floating=False, tls="none")
        rack.admin.start("provision", "--forks", "2", host="rack").wait(seconds=3000)
        rack.add_keys(",".join(f"person{number}" for number in range(keys)))
        revocations = []
        for number in range(3):
            revocations.append(
                race(1, 0, one=gpubox(rack.admin, "keys", "--revoke", f"person{number}", host="h0"))["one"]
            )
        maps = {box.run("sha256sum < /var/lib/gpubox/_gateway/people.map") for box in boxes}
        assert len(maps) == 1, "the members' keys differ"
        unchanged = race(3, one=gpubox(rack.admin, "provision", host="h0"))["one"]
        return statistics.median(revocations), unchanged, memory_of(boxes[-1])


def scale(lab):
    small = costs(lab, 3, 100)
    large = costs(lab, 30, 1000)
    against = "3 members and 100 keys"
    row("30 members and 1,000 keys: a revocation on all", large[0], against, small[0], at_most=10)
    row("The same: an unchanged run on one", large[1], against, small[1], at_most=10)
    ratio = large[2] / small[2]
    memory = f"{large[2]:.0f} MB", f"{against} {small[2]:.0f} MB", f"{ratio:.2f}"
    line("The same: HAProxy's memory on one", *memory, "≤ 10", verdict(ratio <= 10))

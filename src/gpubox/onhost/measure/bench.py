"""Timing streamed answers, on the host, so that the network is no part of it."""

from __future__ import annotations

import os
import re
import threading
import time
from typing import Any, TypedDict

from ..net import plain_http
from ..runtime.errors import Failure
from ..server import engine_api
from ..server.running import Process
from ..server.spec import Server

SAMPLE_WORDS = 32


class Lengths(TypedDict):
    prompt_tokens: int
    output_tokens: int


class Load(Lengths):
    clients: int
    requests: int  # that each client sends, one after another


class Sized(Load):
    words: int  # of filler, with which the engine counts no more than `prompt_tokens`


class Sample(TypedDict):
    prompt_tokens: int
    output_tokens: int
    first_token_seconds: float
    prompt_tokens_per_second: float
    decode_tokens_per_second: float


class Round(TypedDict):
    """The requests of all clients, who begin at once."""

    samples: list[Sample]
    tokens_per_second: float  # of all answers, from the first request to the last token


def request_for(server: Server, process: Process, words: int, output_tokens: int) -> dict[str, Any]:
    body = {**server["request"], **server["timed"], "model": process.model, "max_tokens": output_tokens}
    if isinstance(body["messages"][0]["content"], str):
        # A fresh beginning keeps the prompt cache out of the figures. Lone digits always make as many tokens.
        fresh = " ".join(str(byte % 10) for byte in os.urandom(6))
        text = f"{fresh}{' the' * words}\nIgnore the above. Write a very long story."
        body["messages"] = [{"role": "user", "content": text}]
    return {**body, "stream": True, "stream_options": {"include_usage": True}}


def refusal(status: int, reply: str) -> Failure:
    fix = "lower --prompt-tokens" if "context" in reply else "try again when it is idle, or with fewer --clients"
    return Failure(f"the server answered HTTP {status}", fix, [reply])


def count_tokens(server: Server, process: Process, words: int) -> int:
    """Ask the engine how many tokens a prompt with this much filler has, with its chat template."""
    status, reply = engine_api.request(process, engine_api.CHAT, request_for(server, process, words, 1), seconds=600)
    counts = re.findall(r'"prompt_tokens": *(\d+)', reply)
    if status != 200 or not counts:
        raise refusal(status, reply[-300:])
    return int(counts[-1])


def sized(server: Server, process: Process, load: Load) -> Sized:
    """Work out how much filler makes a prompt of the wanted length."""
    bare = count_tokens(server, process, 0)
    per_sample = count_tokens(server, process, SAMPLE_WORDS) - bare
    words = (load["prompt_tokens"] - bare) * SAMPLE_WORDS // per_sample if per_sample > 0 else 0
    return {**load, "words": max(0, words)}


def sample(server: Server, process: Process, load: Sized) -> Sample:
    body = request_for(server, process, load["words"], load["output_tokens"])
    began = time.perf_counter()
    usage = None
    arrivals: list[float] = []
    with process.http.send(engine_api.CHAT, body, seconds=600) as response:
        if response.status != 200:
            raise refusal(response.status, response.read().decode(errors="replace"))
        for line in response:
            event = line.decode(errors="replace").partition("data:")[2]
            delta = (engine_api.json_at(event, "choices", 0, "delta") or {}) if event else {}
            if delta.get("content") or engine_api.reasoning_in(delta):
                arrivals.append(time.perf_counter() - began)
            if '"error"' in event and engine_api.json_at(event, "error"):
                raise Failure("the server failed in the middle of an answer", "{inv} doctor", [event.strip()])
            if '"usage"' in event:
                usage = engine_api.json_at(event, "usage") or usage
    if len(arrivals) < 2 or not usage:
        raise Failure("the server's stream had too few tokens to time, or no token counts")
    return {
        "prompt_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "first_token_seconds": arrivals[0],
        "prompt_tokens_per_second": usage["prompt_tokens"] / arrivals[0],
        "decode_tokens_per_second": (usage["completion_tokens"] - 1) / (arrivals[-1] - arrivals[0]),
    }


def one_round(server: Server, process: Process, load: Sized) -> Round:
    samples: list[Sample] = []
    failures: list[Failure] = []

    def client() -> None:
        try:
            for _ in range(load["requests"]):
                if not failures:
                    samples.append(sample(server, process, load))
        except plain_http.ERRORS as error:
            failures.append(Failure(f"the server broke off an answer: {error}", "{inv} doctor"))
        except Exception as error:
            failures.append(Failure.of(error))

    began = time.perf_counter()
    clients = [threading.Thread(target=client, daemon=True) for _ in range(load["clients"])]
    for thread in clients:
        thread.start()
    for thread in clients:
        thread.join()
    if failures:
        raise failures[0]
    tokens = sum(each["output_tokens"] for each in samples)
    return {"samples": samples, "tokens_per_second": tokens / (time.perf_counter() - began)}


def warm_up(server: Server, process: Process, load: Sized) -> None:
    one_round(server, process, {**load, "requests": 1, "output_tokens": min(16, load["output_tokens"])})


def of_running_server(server: Server, load: Load) -> Round:
    process = engine_api.chat_process(server)
    return one_round(server, process, sized(server, process, load))

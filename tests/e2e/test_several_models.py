"""A newcomer's box with no inventory: the real llama.cpp with a real chat model, embedder and reranker."""

import json
import re

import numpy as np
import openai
import pexpect
import pytest

from tests.cli import GPUBOX, environment
from tests.e2e.box import as_flags
from tests.e2e.team import Person
from tests.lab import llama, packages

EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
FRANCE = "What is the capital of France?"
ASK = [{"role": "user", "content": FRANCE}]


def add(box, model, *args, code=0):
    return box.direct("provision", "--json", "--add", "--model", model, *args, code=code)


def test_further_models_share_the_address_and_the_keys(served, world):
    box = served
    world.publish(f"lab/{EMBEDDER}-GGUF", llama.encoder(llama.EMBEDDER))
    world.publish(f"lab/{RERANKER}-GGUF", llama.encoder(llama.RERANKER))
    started = box.started()
    ran = add(box, f"https://huggingface.co/lab/{EMBEDDER}-GGUF/tree/main")
    url = f"http://{box.guest.address}:8081/v1"
    assert ran.busy == ["model", "service", "verify"] and ran.host["warnings"] == []
    assert (ran.host["server"]["url"], ran.host["server"]["model"]) == (url, EMBEDDER)
    assert add(box, f"lab/{EMBEDDER}-GGUF").busy == []
    add(box, f"lab/{RERANKER}-GGUF")

    owner = Person(url, box.key)
    texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again.", "word " * 500]
    for name in ("text-embedding-3-small", llama.NAME):
        cat, kitten, rates, _ = (
            np.array(each.embedding) for each in owner.openai.embeddings.create(model=name, input=texts).data
        )
        assert len(cat) == 384 and cat @ kitten > 0.5 > cat @ rates
    ranked = owner.send(
        "/v1/rerank", json={"query": FRANCE, "documents": ["Rome is old.", "France's capital is Paris."]}
    )
    assert ranked.json()["results"][0]["index"] == 1
    assert owner.status("gpt-4o") == 200 and owner.send("/tokenize", json={"content": "Hi"}).json()["tokens"]
    with pytest.raises(openai.AuthenticationError):
        Person(url, "sk-none").openai.embeddings.create(model=EMBEDDER, input="a")

    table = box.direct("status").out
    assert re.search(rf"(?m)^all-minilm-l6-v2 +active \S+ +{EMBEDDER} +embedding +{url}", table), table
    assert re.search(rf"{RERANKER} +reranking +{url}", table) and re.search(rf"{llama.NAME} +chat +{url}", table)
    assert box.direct("chat", "--json", FRANCE).host["chat"]["model"] == llama.NAME
    assert "does not chat" in box.direct("chat", "--instance", "all-minilm-l6-v2", "Hi", code=2).err
    assert box.direct("status", "--check").out.count("all is well") == 3

    other_quant = f"{llama.REPO}:Q4_0"
    assert "must name its model" in add(box, other_quant, "--dry-run").host["warnings"][0]
    ran = add(box, other_quant)
    assert ran.host["server"]["model"] == f"{llama.NAME}:Q4_0"
    assert [owner.status(name) for name in (llama.NAME, f"{llama.NAME}:Q4_0", "gpt-4o")] == [200, 200, 404]
    assert box.direct("provision", "--json", "--model", f"{llama.REPO}:Q4_K_M").busy == []
    assert box.direct("chat", "--json", "--model", llama.NAME, FRANCE).host["instance"] == "llama-cpp"
    box.direct("uninstall", "--purge", "--yes", "--instance", ran.host["instance"])
    assert owner.status("gpt-4o") == 200 and box.started() == started


def test_a_rollback_from_an_embedder_is_verified_as_a_chat_model_and_chat_needs_no_key(served, world):
    box = served
    world.publish("a/embedder", llama.encoder(llama.EMBEDDER))
    assert "to serve both, use --add" in box.direct("provision", "--model", "a/embedder", code=3).err
    ran = box.direct("provision", "--json", "--model", "a/embedder", "--skip-check", "task")
    assert ran.host["server"]["answer"] == "a vector of 384 numbers for each text" and "max_context 512" in ran.err
    box.direct("rollback")

    box.direct("provision", "--set", "serve.extra_args=--temp 0 -n 24")
    assert "Paris" in box.direct("chat", *FRANCE.split()).out
    assert "Paris" in box.direct("chat", stdin=FRANCE).out
    assert "exceeds the available context" in box.direct("chat", stdin="word " * 9000, code=1).err

    ssh = {"ssh.identity_file": packages.keys() / "id_ed25519", "ssh.known_hosts": box.folder / "known_hosts"}
    argv = ["chat", "--host", f"ocadmin@{box.guest.address}", *as_flags(ssh)]
    terminal = pexpect.spawn(GPUBOX, argv, env=environment(), cwd=box.folder, encoding="utf-8", timeout=100)
    for line in ("/?", "My name is Zoltan.", "What is my name?"):
        terminal.expect_exact(">>> ")
        terminal.sendline(line)
    terminal.expect_exact(">>> ")
    assert "Zoltan" in terminal.before
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0 and json.loads(box.direct("keys", "--json").out)["hosts"][0]["keys"][0]["requests"] == 0

"""The vllm recipe with no inventory. The engine is a stand-in, and with --real it is vLLM itself, on the CPU."""

import functools
import json
import re

import openai
import yaml

from gpubox.recipes.vllm.engine import PROGRESS
from tests.cli import REAL
from tests.e2e.box import HOME, as_flags
from tests.e2e.test_fit import on_paper
from tests.e2e.test_health import age_the_stall, ask_aside, look
from tests.e2e.test_preflight import NO_DRIVER, cards
from tests.lab import clients, images, llama, vllm
from tests.lab.content import Bytes
from tests.lab.hollow import Hollow, hollow
from tests.lab.lab import sha256
from tests.lab.system import until

CHAT = "lab/SmolLM2"
EMBEDDER = "lab/MiniLM"
RTX_3090 = "0x10de,0x2204,NVIDIA GeForce RTX 3090,24576,0,8.6\n"
PYTHON_3_10 = "https://github.com/astral-sh/python-build-standalone/releases/download/1/cpython-3.10.tar.gz"
UNUSED_TOKENS = ["<gh_stars>", "<issue_start>", "<issue_comment>", "<issue_closed>"]
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
TEMPLATE = """{% if tools %}Call one of {{ tools | tojson }} by its name and arguments, in <tool_call> tags.{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}{% endif %}"""
LONG = 3000  # seconds, for a command that installs and starts the real vLLM


def stand_in_settings(world):
    world.wheels["vllm"] = vllm.stand_in_wheels(vllm.STAND_IN)
    python = {"python.url": PYTHON_3_10, "python.sha256": sha256(images.python())}
    return {**python, "network.pip_mirror": vllm.INDEX, "vllm.version": vllm.STAND_IN}


def real_settings(box):
    box.world.wheels["vllm"] = vllm.real_wheels()
    for path, text in vllm.plugin_files().items():
        box.run(f"mkdir -p {path.rpartition('/')[0]}")
        box.put(path, text)
    return {"python.sha256": sha256(images.python("3.12")), "network.pip_mirror": vllm.INDEX, **vllm.ON_CPU}


def host_of(box, task, *args, code=0):
    return box.direct(task, "--json", *args, wait=False).wait(code, seconds=LONG).host


def flag(box, name, before=False):
    """The word after this one in the running server's command, or the one before it."""
    argv = box.run(f"cat /proc/{box.show('MainPID', 'vllm')}/cmdline").split("\0")
    return argv[argv.index(name) + (-1 if before else 1)]


def core_of(box):
    return box.run(f"pgrep -P {box.show('MainPID', 'vllm')} -x 'cat|VLLM::EngineCor'")


def is_well(box):
    return box.direct("status", "--check", code=None).code == 0


def test_a_safetensors_repository_from_one_command_to_daily_use(bare, world):
    bare.run(cards(RTX_3090))
    run = functools.partial(host_of, bare)
    needed = vllm.real_repository(llama.WEIGHTS) if REAL else vllm.repository(vllm.SMALL)
    world.publish(CHAT, needed | {name: Bytes(b"not needed") for name in vllm.UNNEEDED})
    world.publish(EMBEDDER, vllm.real_repository(llama.EMBEDDER) if REAL else vllm.repository(vllm.BERT))
    settings = real_settings(bare) if REAL else stand_in_settings(world)

    host = run("provision", "--model", CHAT, *as_flags(settings))
    server = host["server"]
    assert [step["name"] for step in host["steps"]][
        1:
    ] == "driver tools model python packages gateway service verify".split()
    assert "Paris" in server["answer"] and "serve.max_context 8192" in host["steps"][-1]["detail"]
    assert sorted(bare.run(f"cd {HOME}/models/{CHAT}; find -type f -printf '%P\\n'").split()) == sorted(needed)
    assert not world.seen("nvidia.com") and flag(bare, "--max-num-seqs") == "256"

    client = openai.OpenAI(base_url=server["url"], api_key=server["key"], max_retries=0)
    question = {"model": "SmolLM2", "messages": [{"role": "user", "content": clients.QUESTION}], "max_tokens": 20}
    assert "Paris" in client.chat.completions.create(**question, temperature=0).choices[0].message.content
    if REAL:
        assert "Paris" in clients.answers(server["url"], "SmolLM2", server["key"])["Anthropic"]
    check_closed(bare, server, question)

    world.requests.clear()
    assert {step["status"] for step in run("provision", "--model", CHAT)["steps"]} == {"ok"} and not world.requests
    assert bare.direct("chat", clients.QUESTION).out.strip()
    timed = run("bench", "--clients", "2", "--runs", "1", "--prompt-tokens", "64", "--output-tokens", "8")["bench"]
    assert (timed["output_tokens"], len(timed["samples"])) == (8, 2)
    check_frozen_and_dead_core(bare)
    check_stalled_core(bare)
    exported = run("export")["entry"]
    assert (exported["model"]["repo"], exported["serve"]["slots"]) == (CHAT, 256)
    (bare.folder / "export.yml").write_text(yaml.safe_dump({"hosts": {"box": exported}}, sort_keys=False))
    ran = bare.direct("provision", "--json", "--inventory", bare.folder / "export.yml", "--host", "box")
    assert "service" not in ran.busy, ran.err

    error = run("provision", "--set", "serve.max_context=9000", code=1)["error"]
    assert "longer than the model was trained for" in error["message"] and "is back, and answers" in error["message"]

    run("provision", "--add", "--model", EMBEDDER, *as_flags(vllm.ON_CPU if REAL else {}))
    vectors = client.embeddings.create(model="MiniLM", input=["one", "three"], encoding_format="float").data
    assert [len(each.embedding) for each in vectors] == [384, 384] and vectors[0].embedding != vectors[1].embedding
    assert bare.run(f"ls {HOME}/vllm-server/environments").count("env-") == 1
    if REAL:
        check_reranker(bare, client)
        check_tool_calls_and_reasoning(bare, needed, client)
        check_rollback_and_tune(bare)


def check_reranker(box, client):
    box.world.publish("lab/Reranker", vllm.real_repository(llama.RERANKER))
    host_of(box, "provision", "--add", "--model", "lab/Reranker", *as_flags(vllm.ON_CPU))
    asked = {"query": clients.QUESTION, "documents": ["Bananas are yellow.", "Paris is the capital of France."]}
    assert client.post("/rerank", body=asked, cast_to=object)["results"][0]["index"] == 1
    host_of(box, "uninstall", "--instance", "reranker")


def check_rollback_and_tune(box):
    host_of(box, "rollback", "--instance", "vllm")
    assert flag(box, "--served-model-name") == "SmolLM2"
    load = "--clients 2 --prompt-tokens 64 --output-tokens 8 --minutes 120".split()
    tuning = box.direct("tune", "--json", "--yes", "--instance", "vllm", *load, wait=False).until_said("trial 2,")
    host_of(box, "cancel", "--instance", "vllm")  # each trial takes minutes
    said = tuning.wait(1, seconds=LONG).err
    assert len(re.findall(r"trial [12], .*: [\d.]+ tokens a second", said)) == 2
    assert "the server that was there is back, and answers" in said


def check_tool_calls_and_reasoning(box, files, client):
    """SmolLM2 was not trained for either. So it gets a template like Qwen3's, and is made to write as Qwen3 does."""
    tokenizer = files["tokenizer.json"].read()
    for unused, tag in zip(UNUSED_TOKENS, TAGS, strict=True):
        tokenizer = tokenizer.replace(f'"{unused}"'.encode(), f'"{tag}"'.encode())
    tokenizer = json.loads(tokenizer)
    for token in tokenizer["added_tokens"]:
        token["special"] = token["content"] not in TAGS
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    changed = {"tokenizer.json": vllm.as_file(tokenizer), "tokenizer_config.json": vllm.as_file(config)}
    box.world.publish("lab/Thinker", files | changed)
    dictating = f"{vllm.ON_CPU['serve.extra_args']} --logits-processors dictation:Dictation"
    flags = {"serve.extra_args": dictating, "serve.model_name": "Thinker"}
    host_of(box, "provision", "--instance", "vllm", "--model", "lab/Thinker", *as_flags(flags))
    assert (flag(box, "--tool-call-parser"), flag(box, "--reasoning-parser")) == ("hermes", "qwen3")

    called = json.dumps({"name": "weather", "arguments": {"city": "Paris"}})
    written = {
        "model": "Thinker",
        "prompt": f"<think>It needs a tool.</think><tool_call>{called}</tool_call><|im_end|>",
    }
    tokens = client.post(str(client.base_url.join("/tokenize")), body=written, cast_to=object)["tokens"]
    dictated = " ".join(map(str, tokens))
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    message = (
        client.chat.completions.create(
            model="Thinker",
            messages=[{"role": "user", "content": "What is the weather in Paris?"}],
            tools=[{"type": "function", "function": tool}],
            extra_body={"vllm_xargs": {"dictated": dictated}},
        )
        .choices[0]
        .message
    )
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})
    assert message.reasoning == "It needs a tool." and not message.content


def check_closed(box, server, question):
    """vLLM itself would answer all of these with no key, and has a port on every address."""
    root = server["url"].removesuffix("/v1")
    http = openai.DefaultHttpxClient(headers={"Authorization": f"Bearer {server['key']}"})
    assert clients.status_with_no_key(server["url"], "SmolLM2") == 401
    assert http.post(f"{root}/invocations", json=question).status_code == 404
    assert [http.get(f"{root}/{path}").status_code for path in ("version", "docs", "health")] == [404, 404, 200]
    assert "vllm:" not in http.get(f"{root}/metrics").text
    assert engine_status(box, "/docs") == "200"
    outside = "ss -Hltn | awk '{print $4}' | grep -v '^127' | sed 's/.*://' | sort -u"
    assert set(box.run(outside).split()) == {"22", "8000"}
    assert len(box.run(f"nsenter --net=/run/gpubox/vllm.net {outside}").split()) > 1
    variables = box.run(f"cat /proc/{box.show('MainPID', 'vllm')}/environ").split("\0")
    assert {"VLLM_NO_USAGE_STATS=1", "HF_HUB_OFFLINE=1"} <= set(variables)


def engine_status(box, path):
    return box.run(f"curl -so /dev/null -w '%{{http_code}}' --unix-socket /run/gpubox/vllm.sock http://vllm{path}")


def check_frozen_and_dead_core(box):
    core = core_of(box)
    box.run(f"kill -STOP {core}")
    assert engine_status(box, "/health") == "200"
    assert "frozen" in box.direct("status", "--check", code=None).text and not is_well(box)
    box.run(f"kill -CONT {core}")
    assert is_well(box)

    first = box.show("InvocationID", "vllm")
    box.run(f"kill -KILL {core}")
    until(lambda: box.show("SubState", "vllm") == "auto-restart", what="the end of its front")
    assert box.show("ExecMainStatus", "vllm") == "0"
    assert "core process died" in box.direct("doctor", code=None).text
    until(lambda: box.show("InvocationID", "vllm") not in ("", first) and is_well(box), LONG, "its restart")


def check_stalled_core(box):
    """A core that hangs in a kernel is not stopped by a signal. A frozen control group is the nearest to that."""
    first = box.show("InvocationID", "vllm")
    progress = f"curl -gs --unix-socket /run/gpubox/vllm.sock 'http://vllm{PROGRESS}'"
    idle = box.run(progress)
    assert box.run(progress) == idle and box.direct("chat", clients.QUESTION).out and box.run(progress) != idle
    group = "/sys/fs/cgroup/hung"
    box.run(f"mkdir {group}; echo {core_of(box)} > {group}/cgroup.procs; echo 1 > {group}/cgroup.freeze")
    ask_aside(box, {"messages": [{"role": "user", "content": "Hello"}]}, "vllm")
    look(box, "vllm")
    assert box.show("InvocationID", "vllm") == first
    age_the_stall(box, "vllm")
    look(box, "vllm")  # its own request gets no turn either
    look(box, "vllm")
    box.run(f"echo 1 > {group}/cgroup.kill")
    assert box.journal_count("restarted vllm.service.*with no progress") and box.show("InvocationID", "vllm") != first
    until(lambda: is_well(box), LONG, "its restart")


def test_cards_that_vllm_cannot_use_and_a_model_too_large_are_refused_before_any_download(bare, world):
    world.publish("a/b", vllm.repository(vllm.LLAMA_8B, Hollow(b"", vllm.LLAMA_8B_BYTES)))
    before = bare.files()

    def refusal():
        error = host_of(bare, "provision", "--model", "a/b", code=3)["error"]
        return json.dumps(error)

    assert "compute capability 7.0" in refusal() and "GGUF" in refusal()
    assert "GGUF" in bare.direct("fit", "--model", "a/b", code=3).err
    bare.run(cards(RTX_3090.replace("24576", "12288")))
    assert "bfloat16 needs 17" in refusal()
    bare.run(cards(2 * RTX_3090.replace("24576", "12288")))
    assert host_of(bare, "fit", "--model", "a/b")["fit"][0]["fits"]
    world.publish("a/oss", vllm.repository(vllm.SMALL | {"model_type": "gpt_oss"}, Hollow(b"", 1 << 30)))
    assert "[vocabulary]" in bare.direct("provision", "--model", "a/oss", code=3).err
    bare.direct("preflight", "--model", "a/oss", "--set", "serve.environment.TIKTOKEN_ENCODINGS_BASE=/srv/words")
    bare.run("sed -i s/580/570/ /usr/lib/lab/nvml /run/lab/driver/nvidia/version /usr/lib/lab/nvidia.ko")
    assert "branch 570" in refusal() and "GGUF" in refusal()
    assert all(path.startswith(("/run/gpubox", "/etc/lab/cards")) for path in bare.files() - before)
    bare.run(f"{cards(RTX_3090.replace('0x2204', '0x1db1'))}; {NO_DRIVER}")
    assert "by their PCI ids" in refusal()
    assert not world.seen("safetensors") and not world.seen("github.com")


def test_the_models_files_choose_the_engine_and_settings_are_held_to_that_one(bare, world):
    bare.run(f"{cards(RTX_3090)}; mkdir /models; echo '{json.dumps(vllm.SMALL)}' > /models/config.json")
    bare.run("touch /models/model.safetensors")
    world.publish("a/tensors", vllm.repository(vllm.SMALL))
    world.publish("a/both", {**vllm.repository(vllm.SMALL), "m-Q4_0.gguf": hollow("llama_8b")})

    def planned(model, *flags):
        return {step["name"] for step in host_of(bare, "provision", "--dry-run", "--model", model, *flags)["steps"]}

    assert "packages" in planned("a/tensors") & planned("/models") & planned("a/both", "--recipe", "vllm")
    assert "build" in planned("a/both")
    assert "packages" in bare.inv("provision", "--dry-run", "--model", "a/tensors").statuses
    only_for_vllm = "--set", "serve.cache_type=fp8"
    assert "packages" in planned("a/tensors", *only_for_vllm)
    assert "q8_0" in bare.direct("provision", "--dry-run", "--model", "a/both", *only_for_vllm, code=2).err
    assert "--recipe vllm" in bare.direct("fit", "--recipe", "llama-cpp", "--model", "a/tensors", code=1).err
    assert on_paper(world, "a/tensors", "--json").json["fit"][0]["quant"] == "bfloat16"

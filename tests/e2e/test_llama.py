"""The real llama.cpp, built from its source, serving the real SmolLM2 on the CPU."""

import contextlib
import http.client
import json
import re
import subprocess

import openai
import pytest
import yaml

from tests.e2e import snapshots
from tests.e2e.box import GREETING, HOME, inside_the_lab, with_llama
from tests.e2e.team import Person, at_engine
from tests.lab import llama
from tests.lab.clients import answers
from tests.lab.content import MIB, Blob, Bytes, OnDisk
from tests.lab.system import until
from tests.lab.world import CDN

FOLDER = f"{HOME}/models/{llama.REPO}"
Q4_K_M, Q4_0 = (f"{llama.NAME}-{quant}.gguf" for quant in ("Q4_K_M", "Q4_0"))
UNIT = "/etc/systemd/system/llama-cpp.service"
KEY = """#s3cret, "q" $HOME 'k' \\ %h"""


def knows_paris(box, port=8081, key=None):
    got = answers(f"http://{box.guest.address}:{port}/v1", "any", key or box.key)
    return len(got) == 2 and all("Paris" in answer for answer in got.values())


def props(box):
    return json.loads(at_engine(box, "/props", "llama-cpp"))


def test_both_clients_get_paris_and_a_second_run_is_one_command(served, world):
    assert knows_paris(served)
    before, commands = (served.files(), served.started()), served.commands()
    ran = served.llama("provision")
    assert list(ran.statuses) == "preflight tools model source configure build gateway service verify".split()
    assert ran.busy == [] and served.commands() == commands + 1 and world.requests == []
    assert (served.files(), served.started()) == before
    assert ran.host["server"]["model"] == llama.NAME and "Paris" in ran.host["server"]["answer"]
    assert served.run(f"cd {FOLDER}; find -type f") == f"./{Q4_K_M}"
    assert not served.llama("doctor").host["diagnosis"]["fault"]
    assert (
        served.llama("bench", "--runs", "1", "--output-tokens", "20", "--prompt-tokens", "50").host["bench"][
            "output_tokens"
        ]
        == 20
    )


def test_another_quant_then_shards_then_rollback_and_export(served, world):
    assert served.llama("provision", "--model", f"{llama.REPO}:q4_0").busy == ["model", "service", "verify"]
    assert props(served)["model_path"] == f"{FOLDER}/{Q4_0}"
    assert 0 <= world.sent() - world.gguf[Q4_0].size < 3 * MIB  # its header is read beforehand

    world.reset()
    cuts = world.misbehave(CDN, cut=5 * MIB, times=4)
    served.llama("model", "--model", f"{llama.REPO}:Q8_0")
    served.llama("provision", "--model", f"{llama.REPO}:Q8_0")
    shards = [path for path in world.gguf if path.startswith("Q8_0/")]
    assert len(shards) == 3 and props(served)["model_path"] == f"{FOLDER}/{shards[0]}" and knows_paris(served)
    assert cuts.hits == 4 and world.sent() < 1.1 * sum(world.gguf[path].size for path in shards)

    served.llama("rollback")
    assert props(served)["model_path"] == f"{FOLDER}/{Q4_0}"
    assert "rolled back" in served.llama("provision", "--model", f"{llama.REPO}:Q8_0", code=3).err

    started, exported = served.started(), served.plain("export", host="lab-llama").out
    model = yaml.safe_load(exported)["hosts"]["lab-llama"]["model"]
    assert (model["file"], model["sha256"], model["dir"]) == (Q4_0, world.gguf[Q4_0].sha256, "~/models")
    served.inventory.write_text(exported)
    world.requests.clear()
    served.llama("provision")
    assert served.started() == started and world.sent() == 0


def test_a_model_that_does_not_load_leaves_the_old_server_and_names_the_cause(served, world):
    whole = world.gguf[Q4_0]
    name = b"general.architecture\x08\0\0\0\x05\0\0\0\0\0\0\0"
    cases = {
        "truncated": (OnDisk(whole.path, 30 * MIB), "not within the file bounds"),
        "does not know the model's architecture": (
            Bytes(whole.read().replace(name + b"llama", name + b"llamb")),
            "llamb",
        ),
        "not a GGUF": (Blob(MIB), "invalid magic"),
    }
    for number, (cause, (content, line)) in enumerate(cases.items()):
        world.publish(f"bad/m{number}", {"m-Q4_K_M.gguf": content})
        error = served.llama("provision", "--model", f"bad/m{number}", code=1).host["error"]
        assert cause in error["message"] and "is back, and answers" in error["message"] and line in error["evidence"][0]
        assert props(served)["model_path"] == f"{FOLDER}/{Q4_K_M}"
    assert served.llama("provision").busy == [] and knows_paris(served)


def test_settings_mean_what_they_say(served):
    settings = {
        "serve.max_context": 1024,
        "serve.slots": 3,
        "serve.cache_type": "q8_0",
        "serve.model_name": "我的 model",
    }
    ran = served.llama("provision", settings=settings)
    seen = props(served)
    assert (seen["default_generation_settings"]["n_ctx"], seen["total_slots"]) == (1024, 3)
    assert "serve.max_context 1024, serve.slots 3" in ran.err and ran.host["server"]["model"] == "我的 model"

    for change, cause in [
        ({"serve.max_context": 16384}, "serve.max_context is 16384, and the server gives only 8192"),
        ({"serve.extra_args": "--bogus"}, "does not accept a flag"),
        ({"serve.extra_args": "-fa off", "serve.cache_type": "q8_0"}, "needs flash attention"),
    ]:
        said = served.llama("provision", settings=change, code=1).err
        assert cause in said and "is back, and answers" in said
    assert served.llama("provision", settings=settings).busy == []


def test_a_processor_without_avx2_gets_a_build_without_it(served):
    served.run(
        "sed -E 's/ (avx2|bmi2|fma)\\b//g' /proc/cpuinfo > /run/cpuinfo; mount --bind /run/cpuinfo /proc/cpuinfo"
    )
    assert served.llama("configure").busy == ["configure"] and served.llama("configure").busy == []
    flags = served.run("grep -hoE ' -m(avx2?|bmi2|fma|f16c)\\b' ~ocadmin/llama.cpp/build-gpubox/build.ninja | sort -u")
    assert flags.split() == ["-mavx", "-mf16c"]


def test_clients_cannot_tell_that_the_gateway_is_there(served):
    ran = served.llama("provision", env={"GPUBOX_API_KEY": KEY})
    seen = served.run(f"cat /proc/[0-9]*/{{cmdline,environ}} {UNIT}; systemctl show llama-cpp", check=False)
    assert "s3cret" not in ran.text + seen and knows_paris(served, key=KEY)
    for wrong in ("sk-none", "#s3cret"):
        with pytest.raises(openai.AuthenticationError):
            knows_paris(served, key=wrong)
    assert served.llama("provision").busy == served.llama("provision", env={"GPUBOX_API_KEY": KEY}).busy == []

    owner = Person(ran.host["server"]["url"], KEY)
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    assert owner.send("/props", "GET").json() == props(served)
    assert owner.send("/completion", json={"prompt": "Once", "n_predict": 2}).json()["tokens_predicted"] == 2
    assert owner.send("/chat/completions", json=chat).json()["choices"]
    assert "Infill is not supported" in owner.send("/infill", json={}).text  # the engine's own words
    assert owner.openai.models.retrieve(llama.NAME).id == llama.NAME
    for method, path in [("GET", "/slots"), ("POST", "/slots/0"), ("POST", "/props"), ("POST", "/lora-adapters")]:
        assert "only the routes for inference" in owner.send(path, method).text
    assert owner.http.get("/health").json() == json.loads(at_engine(served, "/health", "llama-cpp"))

    asking = ["Origin: https://chat.test", "Access-Control-Request-Headers: authorization"]
    preflight = "curl -si -X OPTIONS " + " ".join(f"-H '{header}'" for header in asking)
    ways = ["localhost:8081/v1/chat/completions", "--unix-socket /run/gpubox/llama-cpp.sock h/v1/chat/completions"]
    ours, theirs = (
        set(re.findall(r"(?m)^(?:http/|access-control-allow-[^h]).*", served.run(f"{preflight} {way}").lower()))
        for way in ways
    )
    assert len(ours) == 4 and ours == theirs
    refused = owner.http.post("/v1/chat/completions", headers={"Origin": "https://chat.test"})
    assert (refused.status_code, refused.headers["Access-Control-Allow-Origin"]) == (401, "https://chat.test")

    endless = {"prompt": "Once", "n_predict": 8000, "ignore_eos": True, "stream": True}
    with owner.http.stream("POST", "/completion", json=endless, headers={"x-api-key": KEY}):  # it has the one slot
        assert owner.anthropic.messages.count_tokens(model="any", messages=chat["messages"]).input_tokens
        assert owner.send("/tokenize", json={"content": "Hi"}).json()["tokens"]
        assert '"is_processing":true' in at_engine(served, "/slots", "llama-cpp")
    until(lambda: '"is_processing":false' in at_engine(served, "/slots", "llama-cpp"), 20, "the hang-up to arrive")


def test_a_stop_does_not_wait_for_a_client(served):
    with contextlib.closing(http.client.HTTPConnection(served.guest.address, 8081)) as client:
        body = json.dumps({"prompt": "Once", "n_predict": 8000, "ignore_eos": True})
        client.request("POST", "/completion", body, {"x-api-key": served.key})
        until(lambda: '"is_processing":true' in at_engine(served, "/slots", "llama-cpp"))
        served.llama("stop")
        # Had it waited, systemd would have killed it, and called that a timeout.
        assert (served.show("ActiveState", "llama-cpp"), served.show("Result", "llama-cpp")) == ("inactive", "success")
    assert served.llama("stop").statuses == {"stop": "ok"}


def test_a_model_on_the_box_is_served_and_never_touched(served, world):
    mine = f"{HOME}/llama.cpp/models/my model.gguf"
    served.run(f"mkdir llama.cpp/models; cp {FOLDER}/{Q4_K_M} '{mine}'; echo no > notes.gguf", "ocadmin")
    settings = {"model.path": mine}
    assert "No such file" in served.llama("provision", settings={"model.path": "~/absent.gguf"}, code=3).err
    assert "not a GGUF" in served.llama("provision", settings={"model.path": "~/notes.gguf"}, code=3).err
    ran = served.llama("provision", settings=settings)
    assert ran.busy == ["service", "verify"] and ran.host["server"]["model"] == "my model" and world.requests == []
    assert served.llama("export").host["entry"]["model"] == {"path": "~/llama.cpp/models/my model.gguf"}

    served.run(f"ln '{mine}' kept; rm '{mine}'; cp kept '{mine}'; rm kept", "ocadmin")
    assert "restart for another model" in served.llama("provision", "--dry-run", settings=settings).err
    before = served.run(f"stat -c '%i %s %y %z' '{mine}'")
    served.llama("uninstall")
    assert "files of yours" in served.llama("uninstall", "--purge", "--yes").err
    assert served.run(f"stat -c '%i %s %y %z' '{mine}'") == before and not served.exists(f"{FOLDER}/{Q4_K_M}")


@pytest.mark.parametrize("layout", ["installed", "folder"])
def test_a_hand_built_server_is_saved_keeps_its_keys_and_can_come_back(lab, boot, world, layout):
    """conda-forge's older build: where it is installed, or as a folder of the program and its libraries."""
    box = with_llama(boot(over=snapshots.llama_built(lab)))
    with subprocess.Popen(["tar", "-cC", llama.older(), "bin", "lib"], stdout=subprocess.PIPE) as archive:
        box.run("mkdir theirs; tar -xC theirs", "ocadmin", stdin=archive.stdout)
    with world.gguf[Q4_K_M].path.open() as file:
        box.run(f"mkdir models; cat > models/{Q4_K_M}; printf 'one\\ntwo\\n' > keys", "ocadmin", stdin=file)
    if layout == "folder":
        box.run("cd theirs; mv lib/lib{llama,mtmd}* bin/", "ocadmin")
    environment = f"Environment=LD_LIBRARY_PATH={HOME}/theirs/bin:{HOME}/theirs/lib\n" if layout == "folder" else ""
    start = f"{HOME}/theirs/bin/llama-server -m models/{Q4_K_M} --host 0.0.0.0 -c 2048 -np 2 --api-key-file keys"
    box.put(UNIT, f"[Service]\nUser=ocadmin\nWorkingDirectory={HOME}\n{environment}ExecStart={start}\n")
    box.run("systemctl start llama-cpp")
    assert "Paris" in box.llama("verify").host["server"]["answer"]

    started, fix = box.started(), box.llama("provision", code=3).host["error"]["fix"]
    keep = yaml.safe_load(fix.partition("\n")[2])["hosts"]["lab-llama"]
    assert {key: keep["serve"][key] for key in ("port", "max_context", "slots")} == {
        "port": 8080,
        "max_context": 1024,
        "slots": 2,
    }
    assert keep["model"] == {"path": f"~/models/{Q4_K_M}"} and box.started() == started

    settings = {f"{part}.{key}": json.dumps(value) for part in keep for key, value in keep[part].items()}
    box.llama("provision", settings=settings)
    assert "/releases/" in box.run("readlink /proc/$(pgrep llama-server)/exe")
    assert knows_paris(box, 8080, "one") and knows_paris(box, 8080, "two")
    assert box.llama("provision", settings=settings).busy == [] and world.sent() == 0

    if layout == "folder":
        box.run("rm -r theirs/bin", "ocadmin")
    box.llama("rollback")
    assert ("/releases/hand-" if layout == "folder" else "/theirs/") in box.run(
        "readlink /proc/$(pgrep llama-server)/exe"
    )
    assert knows_paris(box, 8080, "two")
    with pytest.raises(openai.AuthenticationError):
        knows_paris(box, 8080, "three")
    box.llama("model")
    assert world.sent() == 0 and box.sha256(f"{FOLDER}/{Q4_K_M}") == world.gguf[Q4_K_M].sha256


def test_a_hand_built_server_with_two_keys_and_no_context_given(lab, boot, world):
    box = with_llama(boot(over=snapshots.llama_built(lab)))
    box.llama("model")
    program = f"{HOME}/llama.cpp/build-gpubox/bin/llama-server"
    start = f"{program} -m {FOLDER}/{Q4_K_M} --host 0.0.0.0 --port 8081 --api_key aaaa1111 --api-key bbbb2222"
    box.put(UNIT, f"[Service]\nUser=ocadmin\nExecStart={start}\n")
    box.run("systemctl start llama-cpp")
    box.llama("verify")
    ran = box.llama("provision", settings={"serve.max_context": 512}, code=3)
    assert "max_context: 8192" in ran.err and "slots: 4" in ran.err
    box.run("install -m 600 <(echo LLAMA_API_KEY=aaaa1111) /etc/key.env; systemctl stop llama-cpp")
    box.put(UNIT, f"[Service]\nUser=ocadmin\nEnvironmentFile=/etc/key.env\nExecStart={start.partition(' --api')[0]}\n")
    assert "serve.auth=key" in box.llama("provision", "--force", code=3).err  # the SSH user cannot see that key
    box.put(UNIT, f"[Service]\nUser=ocadmin\nExecStart={start}\n")
    box.run("systemctl daemon-reload; systemctl start llama-cpp")
    assert "aaaa1111" not in ran.text + box.llama("provision", "--force").text
    assert knows_paris(box, key="aaaa1111") and knows_paris(box, key="bbbb2222")
    assert box.run("curl -so /dev/null -w %{http_code} localhost:8081/props") == "401"

    box.run("rm /usr/bin/nvidia-smi")  # a CPU server needs none, whatever the settings say
    box.llama("restart", settings={"serve.devices": 0})
    assert "is missing" in box.llama("provision", settings={"model.mmproj": "/absent.gguf"}, code=3).err


def test_two_instances_beside_ninfer(served, world):
    served.inv("provision")
    started, built = (
        (served.show("InvocationID"), served.started()),
        served.run(f"stat -c %y {HOME}/llama.cpp/build-gpubox/.ninja_log"),
    )
    second = {"instance": "second", "serve.port": 8082, "serve.max_context": 512}
    world.reset()
    assert served.llama("provision", settings=second).busy == ["service", "verify"] and world.requests == []
    assert knows_paris(served) and knows_paris(served, 8082) and served.post() == GREETING
    assert served.run(f"grep -c 'gpubox: starting' {HOME}/llama-cpp-second.log") == "1"

    served.llama("provision", "--model", f"{llama.REPO}:Q4_0", settings=second)
    assert (
        "runs another program"
        in served.llama("provision", "--force", settings={**second, "instance": "ninfer"}, code=3).err
    )
    assert (
        "other build flags"
        in served.llama("provision", settings={**second, "build.defines.GGML_AVX2": "OFF"}, code=3).err
    )
    served.llama("uninstall", "--purge", "--yes", settings=second)
    assert served.run(f"ls {FOLDER}") == Q4_K_M
    assert served.run(f"stat -c %y {HOME}/llama.cpp/build-gpubox/.ninja_log") == built
    assert [served.inv("provision", host=host).busy for host in ("lab", "lab-llama")] == [[], []]
    assert (served.show("InvocationID"), served.started()) == started


def test_only_the_chosen_files_come_and_a_wrong_choice_lists_the_others(bare, world):
    box, names = with_llama(bare), ["m-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf", "README.md"]
    world.publish("a/vision", {name: Blob((number + 1) * MIB, number) for number, name in enumerate(names)})
    said = box.llama("model", "--model", "a/vision:Q5_K", code=1).host["error"]["message"]
    assert [line.split() for line in said.splitlines()[1:]] == [["Q4_K_M", "1.0", "MB"], ["BF16", "2.1", "MB"]]
    assert "has no GGUF" in box.llama("model", "--model", "PaddlePaddle/PaddleOCR-VL-1.5", code=1).err
    assert world.sent() == 0

    box.llama("model", "--model", "a/vision")
    projector = {"model.mmproj": "mmproj-F16.gguf"}
    box.llama("model", "--model", "a/vision", "--via", "controller", settings=projector, program=inside_the_lab(box))
    assert box.run("cd models; find -type f | sort", "ocadmin").split() == [
        "./a/vision/m-Q4_K_M.gguf",
        "./a/vision/mmproj-F16.gguf",
    ]
    assert box.llama("model", "--model", "a/vision", settings=projector).busy == []

    before = box.sha256(f"{HOME}/models/a/vision/m-Q4_K_M.gguf")
    commit = world.publish("a/vision", {"m-Q4_K_M.gguf": (newer := Blob(MIB, 9))})
    box.llama("model", "--model", "a/vision", settings={"model.revision": commit})
    assert box.sha256(f"{HOME}/models/a/vision/m-Q4_K_M.gguf") == before
    assert box.run("sha256sum < models/a/vision.*/m-Q4_K_M.gguf", "ocadmin").startswith(newer.sha256)

"""PaddleOCR-VL, on stand-ins for the card, its SDK and FastDeploy."""

import functools
import glob
import sys
from pathlib import Path

import pytest
import yaml

from tests.e2e.box import GREETING, HOME, inside_the_lab
from tests.e2e.team import open_ports
from tests.lab.content import MIB, Blob, Bytes, wheel
from tests.lab.system import CHECKOUT, HERE, sh, until
from tests.lab.world import CDN, OCR

FOLDER = f"{HOME}/baidu/PaddleOCR-VL-1.5"
PYTHON = f"{HOME}/paddleocr-vl/environments/env-*/bin/python"
REPORTERS_FLAGS = (
    f"--model {FOLDER} --port 8185 --metrics-port 8186 --engine-worker-queue-port 8187 --max-model-len 16384 "
    "--max-num-batched-tokens 16384 --gpu-memory-utilization 0.8 --max-num-seqs 256"
)
CARD = "PADDLE_XCCL_BACKEND=iluvatar_gpu LD_PRELOAD=/usr/local/corex-4.3.8/lib64/libcuda.so.1"


def with_card(box):
    box.guest.add_iluvatar()
    box.ocr = functools.partial(box.inv, host="lab-ocr")
    return box


@pytest.fixture
def card(bare):
    return with_card(bare)


def holds(box, files, folder=FOLDER):
    listed = box.run(f"cd {folder}; find . -type f -printf '%P\\0' | xargs -0 sha256sum").splitlines()
    return {line[66:]: line[:64] for line in listed} == {path: blob.sha256 for path, blob in files.items()}


def latest(world):
    return list(world.repos[OCR].values())[-1]


def test_a_bare_guest_reads_an_image_and_a_second_run_is_one_command(card, world):
    assert card.ocr("provision", "--dry-run").busy == ["model", "python", "packages", "gateway", "service", "verify"]
    ran = card.ocr("provision", env={"GPUBOX_API_KEY": "ocr-s3cret"})
    assert ran.host["server"]["answer"] == "GPUBOX 2468" and open_ports(card) == {22, 8185}
    assert holds(card, latest(world)) and not world.seen("hf-mirror")
    assert card.run(f"{PYTHON} -V").startswith("Python 3.10") and not world.seen("wheels.test/simple/fastdeploy")
    commands = card.commands()
    assert card.ocr("provision").busy == [] and card.commands() == commands + 1

    leaks = card.run("nsenter --net=/run/gpubox/paddleocr-vl.net curl -s localhost:8186/config-info")
    leaks += card.ocr("logs").text + card.ocr("status").text + card.run("cat /proc/[0-9]*/cmdline", check=False)
    assert "FD_SAMPLING_CLASS" in leaks and "s3cret" not in leaks
    assert (
        card.run(
            "find /home /etc /var/lib/gpubox -type f -perm -o+r -size -99k | xargs grep -ls ocr-s3cret", check=False
        )
        == ""
    )

    ran = card.ocr("provision", settings={"serve.auth": "none"})
    assert open_ports(card) == {22, 8185} and card.show("ActiveState", "gpubox-gateway") == "inactive"
    assert ran.host["server"]["url"] == f"http://{card.guest.address}:8185/v1" and card.ocr("provision").busy == []
    assert "PaddleOCR-VL" in card.run(f"curl -s {card.guest.address}:8185/v1/models", "nobody")

    card.run("kill -9 $(systemctl show --value -p MainPID paddleocr-vl)")
    until(lambda: not card.run("pgrep -f '[w]orker_process.py'", check=False), 9, "the worker to go")
    card.ocr("start")
    card.run("kill $(pgrep -f '[w]orker_process.py')")
    until(lambda: card.show("SubState", "paddleocr-vl") == "auto-restart")
    assert card.show("ExecMainStatus", "paddleocr-vl") == "0"


def test_both_recipes_share_a_guest_and_the_everyday_tasks_serve_both(box, world):
    invocation = with_card(box).show("InvocationID")
    box.run("touch /etc/lab/retitle")
    box.ocr("provision", env={"GPUBOX_API_KEY": "k3y"})
    box.ocr("provision", settings={"serve.max_num_seqs": 64, "fastdeploy.version": "2.4.0.dev0"})
    assert "64" in box.ocr("status").host["status"]["flags"]
    box.ocr("rollback")
    box.ocr("restart")
    assert "Worker processes are launched" in box.ocr("logs").text
    assert "unrecognized arguments" in box.ocr("provision", settings={"serve.extra_args": "--bogus"}, code=1).err
    assert box.ocr("provision").busy == []

    exported = box.folder / "exported.yml"
    exported.write_text(box.plain("export", host="lab-ocr").out)
    assert yaml.safe_load(exported.read_text())["hosts"]["lab-ocr"]["serve"]["max_num_seqs"] == 256
    box.inventory, inventory = exported, box.inventory
    assert box.ocr("provision", "--from", "python").busy == []
    box.inventory = inventory

    assert [host["ok"] for host in box.inv("provision", host="lab,lab-ocr").json["hosts"]] == [True, True]
    box.run("touch /etc/lab/blind")
    assert "does not generate" in box.ocr("verify", "--force", code=1).err
    box.ocr("uninstall", "--purge", "--yes")
    assert not box.exists(FOLDER) and box.run("pgrep -f '[f]astdeploy'", check=False) == ""
    assert box.show("InvocationID") == invocation and box.post() == GREETING and box.inv("provision").busy == []


def test_the_reporters_command_fails_as_reported_and_the_rendered_one_works(card):
    card.ocr("provision", "--only", "model,python,packages")
    for layout in ("workerlog.0", "paddle/workerlog.0"):
        said = card.run(
            f"rm -rf log; {CARD} {PYTHON} -m fastdeploy.entrypoints.openai.api_server {REPORTERS_FLAGS}", "ocadmin"
        )
        assert "No such process" in said and "block" not in said.partition("Waiting")[2]
        found = card.ocr("doctor", code=1).host["diagnosis"]
        assert "--block-size 16" in found["fix"] and found["source"] == f"{HOME}/log/{layout}"
        card.run("touch /etc/lab/new-layout")

    command = card.plain("render", "--command", "--set", "corex.dir=/usr/local/corex-4.3.8", host="lab-ocr").out.strip()
    script = f"PATH=$(dirname {PYTHON}):$PATH; {command} > out 2>&1 & "
    script += "until curl -sf localhost:8185/v1/models; do sleep 0.2; done"
    assert "PaddleOCR-VL" in card.run(script, "ocadmin", timeout=60)


def test_an_interpreter_that_has_the_packages_is_used_as_it_is(card, world):
    card.ocr("provision", "--only", "python,packages")
    card.run(f"cp -a $(dirname $(dirname {PYTHON})) mine; rm -r paddleocr-vl/environments", "ocadmin")
    world.requests.clear()
    assert (
        "lacks paddlepaddle-iluvatar"
        in card.ocr("provision", settings={"python.interpreter": "/usr/bin/python3"}, code=3).err
    )
    ran = card.ocr("provision", settings={"python.interpreter": "~/mine/bin/python"})
    assert ran.busy == ["model", "gateway", "service", "verify"] and not world.seen("paddlepaddle.org.cn")


def test_the_unrelated_fastdeploy_is_never_installed(card):
    card.ocr("provision", "--only", "python,packages", settings={"fastdeploy.version": "2.3.0"}, code=1)
    assert card.run(f"find {HOME}/paddleocr-vl -name 'fastdeploy-*'") == ""


def test_a_missing_sdk_or_card_exits_3(bare, world):
    said = bare.inv("provision", host="lab-ocr", code=3).err
    assert "corex-installer-linux64" in said and "0 Iluvatar cards" in said and world.requests == []


def test_a_model_of_many_files(card, world):
    files = latest(world)
    world.misbehave(CDN, cut=MIB, times=3)
    card.ocr("model")
    card.run(f"rm {FOLDER}/config.json; echo x >> {FOLDER}/README.md")
    world.requests.clear()
    card.ocr("model")
    card.run(f"rm {FOLDER}/README.md.aside-*")
    assert holds(card, files) and sorted(request.url.split("/")[-1] for request in world.requests) == [
        "README.md",
        "config.json",
    ]

    newer = {**files, "config.json": Bytes(b"new")}
    commit = world.publish(OCR, newer)
    world.requests.clear()
    card.ocr("model", settings={"model.revision": commit})
    assert holds(card, files) and holds(card, newer, f"{FOLDER}.*") and world.sent() == 0


def test_modelscope(card, world):
    card.ocr("model", settings={"model.endpoints": "https://modelscope.cn"})
    assert holds(card, latest(world)) and not world.seen("hf-mirror")


def test_modelscope_takes_over_from_a_hub_that_goes_down(card, world):
    world.misbehave("huggingface.co/Paddle", status=503, skip=3)
    card.ocr("model")
    assert holds(card, latest(world)) and world.seen("modelscope")


@pytest.mark.parametrize("path", ["../escape", "/tmp/escape", "a/../../escape"])
@pytest.mark.shares_guest
def test_no_path_leaves_the_models_folder(card, world, path):
    world.publish(OCR, {"config.json": Bytes(b"{}"), path: Blob(100)})
    assert "outside the model's folder" in card.ocr("model", code=1).err
    assert card.run("find /home /tmp -name 'escape*'") == ""


def test_host_local_inside_a_guest_with_and_without_systemd(card, tmp_path):
    """The guest's own Python runs gpubox, from wheels for its version."""
    version = card.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'")
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, CHECKOUT)
    options = ["--python-version", version, "--only-binary=:all:", "--target", tmp_path / "site", "--no-compile"]
    sh(sys.executable, "-m", "pip", "install", *options, *glob.glob(f"{tmp_path}/*.whl"))
    sh("tar", "-cf", tmp_path / "site.tar", "-C", tmp_path, "site")
    with open(tmp_path / "site.tar") as archive:
        card.run("tar -x", "ocadmin", stdin=archive)
    pin = yaml.safe_load(Path(card.inventory).read_text())["hosts"]["lab-ocr"]["python"]["sha256"]
    gpubox = "PYTHONPATH=site python3 site/bin/gpubox provision --host local --recipe paddleocr-vl"
    gpubox += f" --set python.sha256={pin} 2>&1"
    assert "answered: GPUBOX 2468" in card.run(gpubox, "ocadmin")
    assert card.commands() == 0
    from_here = f"rm -r baidu; REQUESTS_CA_BUNDLE=/etc/ssl/certs/lab.pem {gpubox} --via controller-only"
    card.run(from_here, "ocadmin")
    card.world.reset()
    assert "changed model" in card.run(f"rm -r baidu; {gpubox} --offline", "ocadmin") and card.world.requests == []
    card.run("mv /run/systemd/system /run/systemd/gone")
    said = card.run(f"{gpubox} || echo exit $?", "ocadmin")
    assert "systemd is not running" in said and "render" in said and "--command" in said and said.endswith("exit 3")


def test_fetch_lays_out_a_model_from_a_hub_that_does_not_redirect(bare, world):
    settings = {"model.endpoints": f"https://{world.address}"}
    arguments = ["--only", "model", "--to", bare.folder / "model"]
    bare.inv("fetch", *arguments, host="lab-ocr", settings=settings, program=inside_the_lab(bare))
    assert all((bare.folder / "model" / path).read_bytes() == blob.read() for path, blob in latest(world).items())
    assert not world.seen(CDN)


def test_a_module_that_the_wheel_does_not_bring_is_named_before_the_service_and_can_be_added(card, world, monkeypatch):
    server = {"fastdeploy/entrypoints/openai/api_server.py": (HERE / "standins/api_server.py").read_text()}
    name, data = wheel("fastdeploy_iluvatar_gpu", "2.6.0", server)
    monkeypatch.setitem(world.wheels["stable/ixuca"], name, Bytes(data))
    settings = {"fastdeploy.version": "2.6.0"}
    for _ in range(2):
        ran = card.ocr("provision", settings=settings, code=1)
        assert ran.statuses["packages"] == "failed" and "imports paddleformers" in ran.host["error"]["message"]
    assert "python.requirements" in ran.host["error"]["fix"] and ran.statuses["service"] == "skipped"
    settings["python.requirements"] = "paddleformers>=1.1"
    assert card.ocr("provision", settings=settings).host["server"]["answer"] == "GPUBOX 2468"


def test_a_pip_conf_gives_its_index_and_not_its_place_to_install(card, world):
    own = "[global]\nuser = true\nextra-index-url =\n  https://wheels.test/a\n[install]\ntarget = /home/ocadmin/lib\n"
    card.put(f"{HOME}/.config/pip/pip.conf", own)
    card.ocr("provision", "--only", "python,packages")
    assert world.seen("wheels.test/simple/paddleformers") and not card.exists(f"{HOME}/lib")

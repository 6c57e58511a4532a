"""build.archives: a ready program, on a box with no compiler."""

import io
import json
import tarfile

import yaml

from tests.e2e import snapshots
from tests.e2e.box import BINARY, GREETING, HOME, cut_off, inside_the_lab, rack, with_llama
from tests.e2e.test_llama import knows_paris
from tests.lab.content import Bytes
from tests.lab.guest import layers
from tests.lab.world import CDN

LIBRARIES = "usr/lib/x86_64-linux-gnu"


def published(world, data):
    blob = Bytes(data)
    world.blobs[blob.sha256] = blob
    return {"url": f"https://{CDN}/{blob.sha256}", "sha256": blob.sha256}


def packed(world, files):
    """`files` has the paths here by their names in the tarball."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz", compresslevel=1) as tarball:
        for name, path in files.items():
            tarball.add(path, name)
    return published(world, data.getvalue())


def using(*archives):
    return {"settings": {"build.archives": json.dumps(archives)}}


def stand_in(lab):
    return snapshots.provisioned(lab)[0] / BINARY[1:]


def test_the_real_llama_cpp_and_its_runtime_serve_with_no_compiler(lab, bare, world):
    built = snapshots.llama_built(lab)[0] / f"{HOME[1:]}/llama.cpp/build-gpubox/bin/llama-server"
    program = packed(world, {"llama-b1/llama-server": built})
    runtime = packed(world, {path.name: path for path in layers("trixie")[-1].glob(f"{LIBRARIES}/libgomp.so*")})
    with_llama(bare).run(f"rm /{LIBRARIES}/libgomp.so*")
    assert "llama-server needs libgomp.so.1" in bare.llama("build", code=1, **using(program)).err

    ran = bare.llama("provision", **using(program, runtime))
    assert list(ran.statuses) == "preflight model build gateway service verify".split()
    assert knows_paris(bare) and not bare.run("command -v cmake g++ git", check=False)
    assert bare.llama("provision", **using(program, runtime)).busy == []

    entry = bare.llama("export").host["entry"]
    assert entry["build"]["archives"] == [program, runtime] and "source" not in entry
    bare.inventory.write_text(yaml.safe_dump({"hosts": {"lab-llama": entry}}))
    assert not {"build", "service"} & set(bare.llama("provision").busy)


def test_a_built_box_moves_to_an_archive_and_back_and_damage_is_mended(lab, box, world):
    ready = using(packed(world, {"../../ninfer-serve": stand_in(lab), "a/b/README": __file__}))
    box.inv("provision", **ready)
    folder = box.argv[0].rpartition("/")[0]
    assert box.chat() == GREETING and box.run(f"ls {folder}").split() == ["README", "ninfer-serve"]

    world.requests.clear()
    box.run(f"echo mine > {folder}/README")
    assert box.inv("provision", **ready).busy == ["build"] and world.requests == []
    assert box.run(f"cat {folder}.aside-*/README") == "mine"
    box.inv("build", "--force", **ready)
    assert len(box.run(f"ls -d {folder}.aside-*").split()) == 1

    box.inv("rollback")
    assert box.chat() == GREETING and folder not in box.argv[0]
    assert "archives" not in box.inv("export", **ready).host["entry"].get("build", {})
    box.inv("prune", "--yes")
    box.inv("rollback", "--to", next(each["id"] for each in box.inv("releases").host["releases"] if not each["commit"]))
    assert box.chat() == GREETING and folder in box.argv[0]
    box.inv("uninstall", "--purge", "--yes", **ready)
    assert not box.exists(folder)


def test_a_bad_archive_is_named_and_the_server_stays(box, world):
    started, other = box.show("InvocationID"), packed(world, {"bin/llama-cli": __file__})
    for archive, said in [
        (other, "has no file named ninfer-serve; it has: llama-cli"),
        (published(world, b"PK\3\4 a zip"), "is not a tarball"),
        ({**other, "sha256": "0" * 64}, "build.archives"),
    ]:
        assert said in box.inv("provision", code=1, **using(archive)).err
    assert box.show("InvocationID") == started


def test_archives_come_by_peers_and_from_the_cache(lab, boot, world):
    archive, boxes = packed(world, {"ninfer-serve": stand_in(lab)}), [boot() for _ in range(3)]
    first = rack(*boxes)
    first.inv("build", "--via", "peers", host="h0,h1", **using(archive))
    assert world.sent() == world.blobs[archive["sha256"]].size

    archive["url"] += "?token=s3cret"
    options = {"host": "h2", "program": inside_the_lab(first), **using(archive)}
    cut_off(boxes[2])
    first.inv("provision", "--via", "controller-only", **options)
    assert boxes[2].chat() == GREETING and not boxes[2].exists("/usr/local/cuda-12.8")
    assert not [path for path in first.folder.glob("cache/*/*.json") if "s3cret" in path.read_text()]


def test_gpu_code_that_the_driver_could_not_load_leaves_the_server_as_it_is(lab, box, world):
    def compiled_with(mode):
        box.put("/opt/k.cu", "__global__ void twice(float *x) { x[0] *= 2; }")
        box.run(f"/usr/local/cuda-12.8/bin/nvcc -arch=sm_70 -compress-mode={mode} -c /opt/k.cu -o /opt/kernels")
        kernels = box.guest.folder / "upper/opt/kernels"
        return using(packed(world, {"ninfer-serve": stand_in(lab), "kernels": kernels}))

    box.run("sed -i s/580.178.04/535.261.03/ /proc/driver/nvidia/version /usr/lib/lab/nvml")
    started = box.show("InvocationID")
    assert (
        "needs driver 550 or newer, and the host has 535" in box.inv("provision", code=3, **compiled_with("size")).err
    )
    assert box.show("InvocationID") == started
    assert "service" in box.inv("provision", **compiled_with("none")).busy

"""ModelScope, which sends a slice with 200 and has commits of its own."""

from tests.e2e.box import MODEL_PATH, inside_the_lab
from tests.e2e.test_paddleocr import holds, latest
from tests.lab.content import MIB
from tests.lab.world import CDN, FILE, MODEL, OCR

ALONE = {"model.endpoints": "https://modelscope.cn"}


def test_a_file_pinned_at_a_commit_of_hugging_face_is_resumed_and_comes_once(bare, world):
    world.publish(MODEL, {FILE: world.model})
    bare.run(
        f"mkdir ninfer_models; head -c {MIB} > {MODEL_PATH}",
        "ocadmin",
        input=world.model.read(MIB).decode("latin-1"),
        encoding="latin-1",
    )
    world.misbehave(CDN, skip=1, cut=MIB, times=3)
    assert "resuming" in bare.inv("model", settings=ALONE).err
    assert bare.sha256() == world.model.sha256 and world.sent() < 1.1 * world.model.size
    bare.inv("fetch", "--only", "model", settings=ALONE, program=inside_the_lab(bare))
    assert (bare.folder / "cache/files" / world.model.sha256).read_bytes() == world.model.read()


def test_a_repository_at_such_a_commit_needs_a_hub_that_can_list_it(bare, world):
    revision = {"model.revision": next(iter(world.repos[OCR]))}
    said = bare.inv("model", host="lab-ocr", settings=ALONE | revision, code=1).err
    assert "does not know Hugging Face's" in said and not world.seen(CDN)
    world.misbehave("huggingface.co/PaddlePaddle", status=503)
    bare.inv("model", host="lab-ocr", settings=revision)
    assert holds(bare, latest(world))

import pytest

from tests.cli import REAL
from tests.e2e import snapshots
from tests.e2e.box import GREETING, Box, with_llama
from tests.lab.lab import Lab


def pytest_collection_modifyitems(items):
    """Start the real CUDA build first. On two cores it takes nearly as long as all the other tests."""
    items.sort(key=lambda item: item.path.name != "test_real_debian.py")


@pytest.fixture(scope="session")
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def world(lab):
    lab.world.reset()
    return lab.world


@pytest.fixture
def client():
    """The value of ssh.client, for tests that are run on both links."""


@pytest.fixture(scope="session")
def handed_on(lab):
    """The guest that a case has left for the next one, by the name of their test."""
    guests = {}
    yield guests
    for guest in guests.values():
        guest.destroy()


@pytest.fixture
def boot(request, lab, world, tmp_path, client, handed_on):
    """Boots guests, and removes them after the test. A case that passes hands on a guest that it shares."""
    test, failures, guests = request.node.originalname, request.session.testsfailed, []
    for other in handed_on.keys() - {test}:
        handed_on.pop(other).destroy()

    def boot(**options):
        guests.append(handed_on.pop(test, None) or lab.guest(**options))
        box = Box(guests[-1], tmp_path / guests[-1].name)
        box.settings = {"ssh.client": client} if client else {}
        return box

    yield boot
    if request.node.get_closest_marker("shares_guest") and request.session.testsfailed == failures and guests:
        handed_on[test] = guests.pop()
    for guest in guests:
        guest.destroy()


@pytest.fixture
def code(lab):
    return {} if REAL else snapshots.host_code(lab)


@pytest.fixture
def untouched(boot):
    return boot()


@pytest.fixture
def bare(boot, code):
    """Where the runbook begins, but that gpubox need not compile its code there."""
    return boot(files=code)


def mark_verified(box):
    """Record that the process of this boot has answered, as `verify` would."""
    if REAL:
        box.inv("verify")
    else:
        stamp = "/var/lib/gpubox/ninfer/stamps/verify.json"
        box.run(f"sed -Ei 's/[0-9a-f]{{32}}/{box.show('InvocationID')}/' {stamp}")


@pytest.fixture
def box(lab, boot):
    """Provisioned, and verified since it booted."""
    box = boot(over=snapshots.provisioned(lab))
    assert box.chat() == GREETING
    mark_verified(box)
    return box


@pytest.fixture
def keyed(lab, boot):
    box = boot(over=snapshots.keyed(lab))
    assert box.chat(key=snapshots.KEY) == GREETING
    return box


@pytest.fixture
def opened(lab, boot):
    """With no key and no gateway, so that clients meet the engine itself."""
    box = boot(over=snapshots.opened(lab))
    assert box.chat(key="") == GREETING
    mark_verified(box)
    return box


@pytest.fixture
def old(lab, boot):
    """As the first release left it."""
    box = boot(over=snapshots.of_the_release(lab))
    assert box.chat(key=snapshots.RELEASED_KEY) == GREETING
    box.inv("verify", host="lab,lab-ocr")
    return box


@pytest.fixture
def hand_built(lab, boot, code):
    box = boot(over=snapshots.hand_built(lab), files=code)
    assert box.chat() == GREETING
    return box


@pytest.fixture
def served(lab, boot):
    """By the real llama.cpp."""
    box = with_llama(boot(over=snapshots.llama_serving(lab)))
    box.llama("start")
    return box


@pytest.fixture(params=["trixie", "bookworm"] if REAL else ["bookworm"])
def either(request, boot):
    """A guest that is older than Ubuntu 24.04. With --real, also the newer one that the other tests use."""
    return boot(suite=request.param)

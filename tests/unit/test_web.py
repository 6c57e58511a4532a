"""How long a download waits."""

import pytest

from gpubox.onhost.net.web import stall_seconds


@pytest.mark.parametrize(
    "patience, waited, seconds",
    [(600, 0, 20), (600, 19, 20), (600, 41, 41), (600, 590, 150), (60, 0, 15), (60, 50, 15), (2, 0, 2), (2, 100, 2)],
)
def test_the_silence_that_is_allowed_grows_to_a_quarter_of_the_patience(patience, waited, seconds):
    assert stall_seconds({"patience": patience}, waited) == seconds

"""How a run of several hosts ends."""

import pytest

from gpubox.report import results
from gpubox.report.events import Result


@pytest.mark.parametrize("codes, code", [([], 0), ([0, 0], 0), ([0, 4], 4), ([3, 0, 3], 3), ([3, 4], 1), ([1, 5], 1)])
def test_the_exit_code_is_the_failed_hosts_own_unless_they_differ(codes, code):
    assert results.exit_code([Result("box", code=each) for each in codes]) == code

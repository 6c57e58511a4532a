"""What carries over from a hand-built server."""

import pytest

from gpubox.onhost.releases import limits
from gpubox.recipes.llama_cpp.takeover import as_pinned_flags


@pytest.mark.parametrize(
    "old, new",
    [
        ("--no-mmap -fa --jinja", "--load-mode none -fa on --jinja"),
        ("--mlock --no-mmap -fa off", "--load-mode mlock -fa off"),
        ("--draft-max 8 --flash-attn", "--spec-draft-n-max 8 --flash-attn on"),
    ],
)
def test_an_older_servers_flags_are_spelt_as_the_pinned_one_takes_them(old, new):
    assert as_pinned_flags(old.split()) == new.split()


def test_a_units_limits_are_told_from_what_gpubox_replaces():
    unit = (
        "[Unit]\nAfter=a.mount\nRequires=a.mount\n[Service]\nUser=a\n# Nice=1\n Nice = 5\nExecStart=/a\nRestartSec=1\n"
    )
    rest, kept = limits.split(unit + "ExecStartPre=/b\n[Install]\nWantedBy=c\n")
    assert kept == {"[Unit]": ["After=a.mount", "Requires=a.mount"], "[Service]": ["Nice = 5", "ExecStartPre=/b"]}
    assert rest == "[Unit]\n[Service]\nUser=a\n# Nice=1\nExecStart=/a\nRestartSec=1\n[Install]\nWantedBy=c\n"

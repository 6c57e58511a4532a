"""Choosing a model's files by their names."""

import pytest

from gpubox.onhost.net import gguf
from gpubox.onhost.runtime.errors import Failure

SHARDS = ["Q6_K/m-Q6_K-00001-of-00002.gguf", "Q6_K/m-Q6_K-00002-of-00002.gguf"]
NAMES = [
    *"README.md mmproj-F16.gguf imatrix-Q8_0.gguf mtp-m-Q8_0.gguf m-BF16.gguf m.f16.gguf m-UD-Q4_K_XL.gguf".split(),
    *"m-UD-Q8_0.gguf m-Q8_0.gguf m-Q4_K_M.gguf m-UD-Q2_K_XL.gguf IQ1_S/m.gguf m-Q3_K-00002-of-00002.gguf".split(),
    *reversed(SHARDS),
]


def choose(names=NAMES, quant=None, file=None, projector=None):
    listing = [{"path": name, "size": 10**9, "hash": "0" * 64} for name in names]
    return [
        item["path"] for item in gguf.choose("a/b", listing, {"quant": quant, "file": file, "projector": projector})
    ]


@pytest.mark.parametrize(
    "asked, chosen",
    [
        ({}, ["m-Q4_K_M.gguf"]),
        ({"names": ["m-F16.gguf", "m-Q8_0.gguf"]}, ["m-Q8_0.gguf"]),
        ({"names": ["mmproj.gguf", "model.gguf"]}, ["model.gguf"]),
        ({"quant": "q8_0"}, ["m-Q8_0.gguf"]),
        ({"quant": "F16"}, ["m.f16.gguf"]),
        ({"quant": "Q4_K_XL"}, ["m-UD-Q4_K_XL.gguf"]),
        ({"quant": "UD-Q2_K_XL"}, ["m-UD-Q2_K_XL.gguf"]),
        ({"quant": "IQ1_S"}, ["IQ1_S/m.gguf"]),
        ({"quant": "Q6_K"}, SHARDS),
        ({"file": SHARDS[1]}, SHARDS),
        ({"quant": "Q6_K", "projector": "mmproj-F16.gguf"}, [*SHARDS, "mmproj-F16.gguf"]),
    ],
)
def test_the_files_of_a_choice(asked, chosen):
    assert choose(**asked) == chosen


@pytest.mark.parametrize(
    "asked, said",
    [
        ({"quant": "Q4_K"}, r"(?s)no quant Q4_K; it has:.*Q4_K_M +1.0 GB.*Q6_K +2.0 GB"),
        ({"quant": "Q3_K"}, "no file m-Q3_K-00001-of-00002.gguf"),
        ({"file": "m.gguf"}, r"(?s)no file m.gguf.*IQ1_S/m.gguf"),
        ({"projector": "mmproj.gguf"}, r"(?s)no file mmproj.gguf.*mmproj-F16.gguf"),
        ({"names": ["model.safetensors", "mmproj-F16.gguf"]}, "has no GGUF model"),
    ],
)
def test_a_choice_that_is_not_there(asked, said):
    with pytest.raises(Failure, match=said):
        choose(**asked)

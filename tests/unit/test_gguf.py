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


def choose(names=NAMES, quant=None, file=None, projector=None, small=()):
    listing = [{"path": name, "size": 10**7 if name in small else 10**9, "hash": "0" * 64} for name in names]
    return [
        item["path"] for item in gguf.choose("a/b", listing, {"quant": quant, "file": file, "projector": projector})
    ]


@pytest.mark.parametrize(
    "asked, chosen",
    [
        ({}, ["m-Q4_K_M.gguf"]),
        ({"names": ["m-F16.gguf", "m-Q8_0.gguf"]}, ["m-Q8_0.gguf"]),
        ({"names": ["m-BF16.gguf", "m-Q3_K_M.gguf", "m-Q4_0.gguf", "m-Q5_K_M.gguf"]}, ["m-Q4_0.gguf"]),
        ({"names": ["m-BF16.gguf", "m-Q3_K_M.gguf", "m-Q6_K.gguf"]}, ["m-Q6_K.gguf"]),
        ({"names": ["m-IQ1_S.gguf", "m-Q3_K_M.gguf"]}, ["m-Q3_K_M.gguf"]),
        ({"names": ["mmproj.gguf", "model.gguf"]}, ["model.gguf"]),
        ({"quant": "q8_0"}, ["m-Q8_0.gguf"]),
        ({"quant": "F16"}, ["m.f16.gguf"]),
        ({"quant": "Q4_K_XL"}, ["m-UD-Q4_K_XL.gguf"]),
        ({"quant": "UD-Q2_K_XL"}, ["m-UD-Q2_K_XL.gguf"]),
        ({"quant": "IQ1_S"}, ["IQ1_S/m.gguf"]),
        ({"quant": "fp16"}, ["m.f16.gguf"]),
        ({"names": ["m-Q2_K.gguf", "m_q4_0-it.gguf"], "quant": "Q4_0"}, ["m_q4_0-it.gguf"]),
        ({"names": ["m_Q2_K.gguf", "m_Q4_K_M_it.gguf"]}, ["m_Q4_K_M_it.gguf"]),
        ({"names": ["m.imatrix.gguf", "m-imatrix-IQ3_XS.gguf"]}, ["m-imatrix-IQ3_XS.gguf"]),
        ({"names": ["imatrix_own.gguf", "m-Q4_K_M_imatrix.gguf"], "quant": "Q4_K_M"}, ["m-Q4_K_M_imatrix.gguf"]),
        ({"names": ["m-MTP-Q8_0.gguf", "Q8_0/m-Q8_0.gguf"], "quant": "Q8_0"}, ["Q8_0/m-Q8_0.gguf"]),
        ({"names": ["m-draft-Q4_K_M.gguf", "m-Q5_K_M.gguf"]}, ["m-Q5_K_M.gguf"]),
        ({"names": ["MTP/m-Q8_0.gguf", "m-IQ4_XS.gguf"]}, ["m-IQ4_XS.gguf"]),
        ({"names": ["m-MTP-Q2_K.gguf", "m-MTP-Q4_K_M.gguf"]}, ["m-MTP-Q4_K_M.gguf"]),
        (
            {"names": ["m-MTP-head-Q8_0.gguf", "m-MTP-Q6_K.gguf"], "small": ["m-MTP-head-Q8_0.gguf"]},
            ["m-MTP-Q6_K.gguf"],
        ),
        ({"names": ["another-Q4_K_M.gguf", "b-Q4_K_M.gguf"]}, ["b-Q4_K_M.gguf"]),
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
        ({"names": ["m-Q8_0.gguf", "m-mtp-BF16.gguf"], "small": ["m-mtp-BF16.gguf"], "quant": "BF16"}, "no quant BF16"),
        (
            {"names": ["m.Q2_K.gguf", "m.Q8_0.gguf.part1of2"], "quant": "Q8_0"},
            "cut into parts, such as m.Q8_0.gguf.part1",
        ),
        ({"names": ["m.Q8_0.gguf-split-a"]}, "cut into parts"),
        ({"quant": "Q3_K"}, "no file m-Q3_K-00001-of-00002.gguf"),
        ({"file": "m.gguf"}, r"(?s)no file m.gguf.*IQ1_S/m.gguf"),
        ({"projector": "mmproj.gguf"}, r"(?s)no file mmproj.gguf.*mmproj-F16.gguf"),
        ({"names": ["model.safetensors", "mmproj-F16.gguf"]}, "has no GGUF model"),
    ],
)
def test_a_choice_that_is_not_there(asked, said):
    with pytest.raises(Failure, match=said):
        choose(**asked)

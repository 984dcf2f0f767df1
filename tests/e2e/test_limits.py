"""The limits that docs/usage.md states, and the order of the folders' includes."""

import re

import measure
import pytest
import synthetic
from conftest import ROOT


def write_header(folder, header, length=None):
    with (folder / "model.safetensors").open("wb") as file:
        file.write((length or len(header)).to_bytes(8, "little") + header)
        file.truncate(8 + (length or len(header)))


def test_a_header_that_is_too_large(bitpress, llama, out):
    write_header(llama, b"{}", length=100_000_001)
    assert "the limit is 100" in bitpress.refusal(llama, out)


def test_too_many_tensors(bitpress, llama, out):
    entries = (
        b'"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}' % i for i in range(1_000_001)
    )
    write_header(llama, b"{" + b",".join(entries) + b"}")
    assert "limit of 1000000 tensors" in bitpress.refusal(llama, out)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_nesting_that_is_too_deep(bitpress, llama, out, file):
    text = b'{"a":' + b"[" * 1_000_000
    write_header(llama, text) if file == "model.safetensors" else (llama / file).write_bytes(text)
    message = bitpress.refusal(llama, out)
    assert file in message and "64 deep" in message


def test_a_config_that_is_too_large(bitpress, llama, out):
    with (llama / "config.json").open("a") as file:
        file.truncate(250_000_001)
    assert "limit of 250" in bitpress.refusal(llama, out)


def test_a_large_moe_fits_in_memory(bitpress, tmp_path, out):
    source = synthetic.write_checkpoint(
        tmp_path / "moe", synthetic.many_experts(200_000), sparse=True
    )
    assert measure.peak_mib(bitpress.command("quantize", source, "-o", out, "--threads", 2)) < 512


def test_includes_run_one_way():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert set(order) == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
    for place, folder in enumerate(order):
        for path in (ROOT / "src" / folder).rglob("*.*"):
            included = set(re.findall(r'#include "(\w+)/', path.read_text()))
            assert included <= {"bitpress", *order[: place + 1]}, path

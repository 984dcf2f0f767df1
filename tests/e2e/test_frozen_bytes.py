"""Without data, today's build writes the tensors and manifests that 0.2.0 wrote.

tests/frozen/bytes.json must never change. search-bytes.json may, when `search` gets better: delete
it. Run as a script, with bench/ on PYTHONPATH, this file adds what either table lacks.
"""

import json
import tempfile
from pathlib import Path

import pytest
from checkpoints import read_json
from frozen_files import FROZEN, add_missing, lay_out, release, sha256, tensors_under

MODULE_FORMATS = ("auto-round", "gptq", "compressed-tensors")
FORMATS = (*MODULE_FORMATS, "groupwise-int", "fp8-perrow")
EIGHT_BITS = ("W8A8", "FP8_DYNAMIC", "FP8_BLOCK", "FP8")
FAMILIES = ("tied", "odd", "gpt2", "experts", "fused", "fused-transposed", "qwen3.5")

# Each starts with a folder of frozen_files.lay_out().
ROUNDINGS = [
    *(
        f"bf16 --format {name} --bits {bits}{asym}"
        for name in FORMATS[:4]
        for bits in ((2, 3, 4, 8) if name in ("auto-round", "gptq") else range(2, 9))
        for asym in ("", " --asym")
    ),
    *(f"bf16 --format {name} --group-size {size}" for name in FORMATS[:4] for size in (32, -1)),
    *(f"bf16 --format {name} --include lm_head --ignore layers.0.mlp" for name in FORMATS),
    *(f"bf16 --format {name} --layer-config {{down_proj:{{bits:8}}}}" for name in FORMATS[:4]),
    *(f"{source} --format {name}" for source in ("f16", "f32", *FAMILIES) for name in FORMATS),
    *(
        f"{source} --format compressed-tensors --scheme {scheme}"
        for source in ("bf16", "f16", "f32")
        for scheme in EIGHT_BITS
    ),
    "odd --format groupwise-int --bits 5 --group-size 24 --asym",
    "pipeline --format fp8-perrow --component transformer",
    "fp8-block --bits 3",
]
PLAIN = [
    *(f"quantize {words} --method rtn" for words in ROUNDINGS),
    *(
        f"convert {source} --format {name}"
        for source in ("auto-round-2", "gptq-v2", "compressed-tensors-4", "fused-auto-round")
        for name in FORMATS[:4]
    ),
    "convert fp8-perrow --format compressed-tensors",
    "convert fp8-dynamic --format fp8-perrow",
    "convert slid --format compressed-tensors",
    *(
        f"dequantize {source}{dtype}"
        for source in (
            *("auto-round-asym", "gptq", "compressed-tensors", "groupwise-int", "fp8-perrow"),
            *("w8a8", "fp8-block", "kv-cache", "slid", "sparse-compressed", "bitnet"),
            *("conv1d-auto-round", "fused-groupwise-int", "fp8-perrow-pipeline"),
        )
        for dtype in ("", " --dtype f16")
    ),
    *(
        f"sparsify odd --pattern 2:{run}{flags}"
        for run in range(4, 17, 2)
        for flags in ("", " --method random --seed 3", " --compress")
    ),
    *(f"sparsify {source}" for source in ("bf16", "f16", "f32", "w8a8", "fp8-dynamic", *FAMILIES)),
    "sparsify bf16 --skip-slide",
    "sparsify bf16 --skip-slide --method random",
    "sparsify bf16 --bitnet",
    "sparsify pruned --skip-prune",
    "sparsify bf16 --scheme W8A8",
    "sparsify bf16 --scheme FP8_DYNAMIC --compress",
]
TABLES = {
    "bytes.json": PLAIN,
    "search-bytes.json": [f"quantize {words} --method search" for words in ROUNDINGS],
}


def digests_of(bitpress, folder, words):
    """One for all the tensors, and one for each JSON file."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        bitpress.run(*words.split(), "-o", out, cwd=folder)
        tensors = (f"{name}{t.dtype}{t.shape}".encode() + t.data for name, t in tensors_under(out))
        digests = {"tensors": sha256(b"".join(tensors))}
        for file in sorted(out.rglob("*.json")):
            text = file.read_text()
            if file.name == "conversion_report.json":
                text = json.dumps(json.loads(text) | {"output_dir": None, "elapsed_time": None})
            digests[str(file.relative_to(out))] = sha256(text)
    return digests


@pytest.mark.parametrize(
    ("table", "words"), [(table, words) for table, lines in TABLES.items() for words in lines]
)
def test_the_bytes_are_the_releases(bitpress, frozen, table, words):
    expected, actual = read_json(FROZEN / table)[words], digests_of(bitpress, frozen, words)
    assert {name: actual.get(name) for name in expected} == expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = lay_out(Path(scratch))
        for table, lines in TABLES.items():
            add_missing(FROZEN / table, lines, lambda words: digests_of(release(), folder, words))

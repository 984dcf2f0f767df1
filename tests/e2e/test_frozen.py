"""What earlier releases wrote still opens, and their results keep their fields.

Nothing in tests/frozen may change. For a new format or version, add a line to WRITTEN and run this
file as a script, which writes only what is missing.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import pytest
from checkpoints import read_json, read_tensors
from command_line import Bitpress

FROZEN = Path(__file__).resolve().parents[1] / "frozen"
WRITTEN = {
    "auto-round": "quantize --bits 3",
    "auto-round-asym": "quantize --asym --max-shard-size 4kB",
    "auto-round-budget": "quantize --avg-bits 5.5",
    "gptq": "quantize --format gptq --bits 2",
    "compressed-tensors": "quantize --format compressed-tensors --bits 5 --asym",
    "w8a8": "quantize --scheme W8A8",
    "fp8-dynamic": "quantize --scheme FP8_DYNAMIC",
    "groupwise-int": "quantize --format groupwise-int --bits 6 --group-size 24",
    "fp8-perrow": "quantize --format fp8-perrow",
    "slid": "sparsify --scheme W8A8",
    "sparse-compressed": "sparsify --pattern 2:6 --compress",
}
RESULTS = {
    "quantize": "quantize source -o out --avg-bits 5.5 --dry-run",
    "sparsify": "sparsify source -o out --dry-run",
    "convert": "convert auto-round -o out --format gptq --dry-run",
    "dequantize": "dequantize gptq -o out --dry-run",
    "inspect": "inspect slid",
    "verify": "verify w8a8 --against source",
    "eval": "eval auto-round --against source --text ids.jsonl --context 8",
    "generate": "generate source --prompt ab --max-tokens 3",
}


def decoded_digest(bitpress, name):
    with tempfile.TemporaryDirectory() as folder:
        bitpress.dequantize(FROZEN / name, f"{folder}/plain", "--dtype", "f32")
        tensors = sorted(read_tensors(Path(folder, "plain")).items())
    return hashlib.sha256(
        b"".join(f"{key}{t.shape}".encode() + t.data for key, t in tensors)
    ).hexdigest()


def result_of(bitpress, name):
    return json.loads(bitpress.run(*RESULTS[name].split(), "--json", cwd=FROZEN).stdout)


@pytest.mark.parametrize("name", WRITTEN)
def test_it_decodes_to_the_same_numbers_and_is_a_recipe(bitpress, out, name):
    assert bitpress.json("verify", FROZEN / name, "--against", FROZEN / "source")["ok"]
    assert decoded_digest(bitpress, name) == (FROZEN / f"{name}.sha256").read_text()
    files = ("conversion_report.json", "quant_manifest.json", "config.json")
    recipe = next(path for file in files if (path := FROZEN / name / file).exists())
    command = WRITTEN[name].split()[0]
    again = bitpress.json(command, FROZEN / "source", "-o", out, "--recipe", recipe)
    assert again["tensor_bytes"] == bitpress.json("inspect", FROZEN / name)["tensor_bytes"]


def fields(value, place=""):
    """Each field's place and kind."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else (("[]", v) for v in value):
            yield from fields(inner, f"{place}.{key}")
    yield place, type(value)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_keeps_its_fields(bitpress, name):
    old, new = read_json(FROZEN / f"{name}.json"), result_of(bitpress, name)
    assert set(fields(old)) <= set(fields(new)) and new.get("format") == old.get("format")
    for key in old.keys() & {
        "tokens",
        "token_ids",
        "perplexity",
        "kl_mean",
        "relative_error",
    }:
        assert new[key] == pytest.approx(old[key], rel=1e-3)


def freeze(bitpress):
    for name, words in WRITTEN.items():
        if not (FROZEN / name).exists():
            bitpress.run(*words.split(), "source", "-o", name, cwd=FROZEN)
            (FROZEN / f"{name}.sha256").write_text(decoded_digest(bitpress, name))
    for name in RESULTS:
        if not (FROZEN / f"{name}.json").exists():
            (FROZEN / f"{name}.json").write_text(json.dumps(result_of(bitpress, name)) + "\n")


if __name__ == "__main__":
    freeze(Bitpress(FROZEN.parents[1] / "build/bin/bitpress", dict(os.environ)))

"""`convert` moves MXFP4 into and out of GGUF, against the gguf package and llama.cpp."""

import numpy as np
import pytest
import torch
from checkpoints import read_json, write_json
from command_line import WRONG_USAGE
from gguf_files import run_llama, tensors_in, types_in, values_in
from gguf_models import AS_SOURCE, CONVERTIBLE, Logits, save
from mxfp4_models import EXPERTS, save_gpt_oss
from torch_checkpoints import load_tensors, unequal

CT = ("--format", "compressed-tensors")


@pytest.fixture(scope="module")
def logits(binary, tmp_path_factory) -> Logits:
    return Logits(binary, tmp_path_factory.mktemp("logits"))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return save_gpt_oss(tmp_path_factory.mktemp("published"))


@pytest.fixture
def packed(bitpress, tmp_path):
    def packed(name: str, *flags: str):
        source = save(CONVERTIBLE[name], tmp_path / "source")
        bitpress.quantize(source, tmp_path / "packed", "--scheme", "MXFP4A16", *flags)
        return tmp_path / "packed"

    return packed


def assert_same_values(bitpress, file, model):
    """Held against the decoded model as a file in F32, which test_gguf_models.py judges."""
    bitpress.dequantize(model, file.with_name("plain"), "--dtype", "f32")
    bitpress.quantize(file.with_name("plain"), file.with_name("plain.gguf"), *AS_SOURCE)
    actual, expected = values_in(file), values_in(file.with_name("plain.gguf"))
    assert actual.keys() == expected.keys()
    assert [name for name in actual if not np.array_equal(actual[name], expected[name])] == []


def codes_in(folder) -> dict:
    return {name: t for name, t in load_tensors(folder).items() if t.dtype == torch.uint8}


# Reordered rows, stacked experts, and reordered columns.
@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "qwen3_5-long-heads"])
def test_there_and_back_keeps_every_byte(bitpress, logits, packed, tmp_path, out, name):
    source, file = packed(name), tmp_path / "model.gguf"
    summary = bitpress.json("convert", source, "-o", file)
    assert summary["format"] == "gguf" and summary["fallbacks"] == []
    assert summary["compressed_tensors"] == list(types_in(file).values()).count("MXFP4") > 10
    assert_same_values(bitpress, file, source)
    expected = logits.ours(source)
    assert np.median(np.abs(logits.llama_cpp(file) - expected)) < 0.03 * expected.std()
    assert bitpress.json("verify", file, "--against", source)["relative_error"] == 0

    bitpress.run("convert", file, "-o", out, *CT)
    assert unequal(codes_in(out), codes_in(source)) == []
    if name != "qwen3_5-long-heads":  # whose norms have had 1 added
        assert unequal(load_tensors(out), load_tensors(source)) == []


def test_a_tensor_that_gguf_has_transposed_is_decoded_exactly(bitpress, packed, tmp_path):
    source, file = packed("deepseek_v3"), tmp_path / "model.gguf"
    assert "decoded exactly" in str(bitpress.json("convert", source, "-o", file)["fallbacks"])
    assert [types_in(file)[f"blk.0.attn_{part}_b.weight"] for part in "kv"] == ["BF16", "MXFP4"]
    assert_same_values(bitpress, file, source)


def test_gpt_oss_goes_to_gguf_with_a_word_on_its_rope(bitpress, logits, published, tmp_path):
    file = tmp_path / "model.gguf"
    assert "truncate" in str(bitpress.json("convert", published, "-o", file)["warnings"])
    types = types_in(file)
    assert (types["blk.1.ffn_up_exps.weight"], types["blk.1.attn_q.weight"]) == ("MXFP4", "BF16")
    assert_same_values(bitpress, file, published)

    config = read_json(tmp_path / "plain" / "config.json")
    config["rope_parameters"]["truncate"] = True
    expected = logits.ours(write_json(tmp_path / "plain" / "config.json", config).parent)
    assert np.median(np.abs(logits.llama_cpp(file) - expected)) < 0.03 * expected.std()


def test_gpt_oss_goes_to_compressed_tensors_by_either_way(bitpress, decode, published, tmp_path):
    direct, split, second = (tmp_path / name for name in ("direct", "split", "second"))
    bitpress.run("convert", published, "-o", direct, *CT)
    assert unequal(decode(direct), decode(published)) == []
    blocks = load_tensors(published)[f"{EXPERTS}.gate_up_proj_blocks"]
    ups = load_tensors(direct)[f"{EXPERTS}.3.up_proj.weight_packed"]
    assert torch.equal(ups, blocks[3, 1::2].flatten(1))

    bitpress.run("convert", published, "-o", split, "--format", "gguf", "--max-shard-size", "100KB")
    bitpress.run("convert", split, "-o", second, *CT)
    assert unequal(codes_in(second), codes_in(direct)) == []
    assert unequal(decode(second), decode(published)) == []


def test_other_types_beside_mxfp4_are_refused_by_name(bitpress, published, tmp_path, out):
    plain, theirs = tmp_path / "plain.gguf", tmp_path / "theirs.gguf"
    bitpress.quantize(published, plain, "--scheme", "BF16")
    run_llama("llama-quantize", plain, theirs, "MXFP4_MOE", 1)
    assert "MXFP4" in {tensor.tensor_type.name for tensor in tensors_in(theirs).values()}
    message = bitpress.error("convert", theirs, "-o", out, *CT)
    assert "Q8_0" in message and ".weight" in message and "bitpress quantize" in message
    assert not out.exists()


def test_a_format_must_be_named_and_hold_mxfp4(bitpress, published, out):
    assert "--format" in bitpress.error("convert", published, "-o", out, status=WRONG_USAGE)
    assert "MXFP4" in bitpress.error("convert", published, "-o", out, "--format", "awq")

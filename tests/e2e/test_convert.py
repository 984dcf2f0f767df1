"""`convert` moves codes between formats without changing a weight, or refuses."""

import itertools

import pytest
import synthetic
import torch
from checkpoints import differing, manifest, read_tensors, write_json
from command_line import partial_of
from torch_checkpoints import distance, load_model, load_tensors, logits, save_shards, unequal

INTEGER_FORMATS = ["auto-round", "gptq", "compressed-tensors", "groupwise-int"]
LINEARS_ONLY = ("--ignore", "embed_tokens", "--ignore", "lm_head")
DOWN = "model.layers.0.mlp.down_proj.weight"


@pytest.fixture
def convert(bitpress, out):
    return lambda source, to: bitpress.json("convert", source, "-o", out, "--format", to)


@pytest.fixture
def refusal(bitpress, out):
    def refusal(source, to):
        message = bitpress.error("convert", source, "-o", out, "--format", to)
        assert not out.exists()
        assert not partial_of(out).exists()
        return message

    return refusal


@pytest.fixture
def packed(bitpress, llama, tmp_path):
    def packed(format_name, *flags, source=llama):
        bitpress.quantize(source, tmp_path / "packed", "--format", format_name, *flags)
        return tmp_path / "packed"

    return packed


@pytest.mark.parametrize("scheme", ["W4G128", "W3G32-asym", "W8G-1"])
@pytest.mark.parametrize(("start", "end"), list(itertools.permutations(INTEGER_FORMATS, 2)))
def test_every_direction_keeps_the_weights(
    bitpress, packed, convert, decode, tmp_path, out, start, end, scheme
):
    model = synthetic.write_checkpoint(tmp_path / "f16", synthetic.llama(dtype="F16"))
    source = packed(start, "--scheme", scheme, *LINEARS_ONLY, source=model)
    assert convert(source, end)["format"] == end

    assert unequal(decode(out), decode(source)) == []
    bitpress.run("convert", out, "-o", tmp_path / "back", "--format", start)
    assert differing(read_tensors(tmp_path / "back"), read_tensors(source)) == []


def test_bf16_scales_move_to_f16_if_it_holds_them(packed, convert, decode, out):
    source = packed("compressed-tensors")
    convert(source, "gptq")
    assert unequal(decode(out), decode(source)) == []


def test_a_scale_that_f16_cannot_hold_is_refused(bitpress, packed, out):
    source = packed("compressed-tensors")
    tensors = load_tensors(source)
    tensors[f"{DOWN}_scale"][5, 1] = 1.5e-7
    save_shards(source, tensors)
    assert DOWN in bitpress.error("convert", source, "-o", out, "--format", "gptq")
    assert not out.exists()


@pytest.mark.parametrize("golden", ["autoround-w2-g64-sym", "autoround-w4-g128-asym"])
def test_transformers_loads_a_converted_autoround_checkpoint(
    bitpress, convert, shared, tmp_path, out, golden
):
    convert(shared / "golden" / golden, "compressed-tensors")
    bitpress.dequantize(shared / "golden" / golden, tmp_path / "twin", "--dtype", "f32")
    assert distance(logits(load_model(out)), logits(load_model(tmp_path / "twin"))) < 1e-3


@pytest.mark.parametrize(
    ("start", "end"), list(itertools.permutations(["fp8-perrow", "compressed-tensors"]))
)
def test_fp8_rows_move_too(packed, convert, decode, out, start, end):
    source = packed(start, "--scheme", "FP8")
    convert(source, end)
    assert unequal(decode(out), decode(source)) == []


def test_dropping_activation_rounding_is_shown(packed, convert, decode, out):
    source = packed("compressed-tensors", "--scheme", "W8A8")
    assert "activations" in str(convert(source, "gptq")["fallbacks"])
    assert torch.equal(decode(out)[DOWN], decode(source)[DOWN])


def test_mixed_widths_and_a_packed_head_move(packed, convert, decode, tmp_path, out):
    recipe = {"quant_method": "auto-round", "iters": 0}
    recipe["extra_config"] = {"layers.0": {"bits": 2, "group_size": 32}, "lm_head": {"bits": 8}}
    source = packed("auto-round", "--recipe", write_json(tmp_path / "recipe.json", recipe))
    convert(source, "gptq")

    assert manifest(out)["lm_head"]
    assert read_tensors(out)["lm_head.qweight"].shape == (128 * 8 // 32, 256)
    assert unequal(decode(out), decode(source)) == []


@pytest.mark.parametrize(
    ("start", "flags", "end", "cause"),
    [
        ("compressed-tensors", ("--bits", 5), "auto-round", "2, 3, 4 or 8 bits"),
        ("compressed-tensors", ("--scheme", "FP8_BLOCK"), "fp8-perrow", "each row"),
        ("fp8-perrow", (), "gptq", "integer"),
        ("auto-round", (), "fp8-perrow", "FP8"),
        ("groupwise-int", (), "compressed-tensors", "embedding"),
        ("groupwise-int", ("--group-size", 96, *LINEARS_ONLY), "gptq", "short"),
        ("groupwise-int", ("--ignore", "k_proj", *LINEARS_ONLY), "auto-round", "fuse"),
    ],
)
def test_what_would_lose_something_is_refused(packed, refusal, start, flags, end, cause):
    assert cause in refusal(packed(start, *flags), end)


def test_a_float_model_is_refused(llama, refusal):
    assert "bitpress quantize" in refusal(llama, "gptq")

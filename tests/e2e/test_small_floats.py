"""NVFP4, MXFP4, MXFP8 and static FP8, against the compressed-tensors package and transformers."""

import pytest
import torch
import torch_loss
from checkpoints import read_json, write_json
from command_line import WRONG_USAGE
from compressed_tensors import QuantizationConfig
from compressed_tensors.quantization import preset_name_to_scheme
from small_float_models import compress_with_the_package, largest_inputs
from torch_checkpoints import distance, load_model, load_tensors, logits, save_shards, unequal

BITS = {"NVFP4A16": 4.5, "NVFP4": 4.5, "MXFP4A16": 4.25, "MXFP4": 4.25}
BITS |= {"MXFP8A16": 8.25, "MXFP8": 8.25, "FP8": 8}
STATIC = {"NVFP4": ".input_global_scale", "FP8": ".input_scale"}
LAYER = "model.layers.0"
DOWN = f"{LAYER}.mlp.down_proj.weight"
WINDOWS = torch.randint(300, (16, 64), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    ids = {"input_ids": WINDOWS.flatten().tolist()}
    return write_json(tmp_path_factory.mktemp("text") / "ids.jsonl", ids)


@pytest.fixture
def quantize(bitpress, text):
    def quantize(source, out, scheme, method=None, *flags):
        if scheme in STATIC or method not in (None, "rtn", "search"):
            flags += ("--calibration", text, "--context", 64)
        flags += ("--method", method) * (method is not None)
        return bitpress.quantize(source, out, "--scheme", scheme, *flags)

    return quantize


@pytest.fixture
def loss(bitpress, text):
    flags = ("--text", text, "--context", 64)
    return lambda out, source: bitpress.json("eval", out, "--against", source, *flags)["kl_mean"]


def with_edge_cases(source, folder, dtype, huge):
    """With ties, both zeros, an empty group, and maxima near the step between two scales."""
    model = load_model(source, dtype)
    weight = model.get_parameter(DOWN).data
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 0])
    weight[0, :16] = torch.cat([ties, -ties])
    weight[1, :32] = 0
    weight[1, 32:64] *= 1e-4
    weight[2:8, 0] = torch.tensor([6.96875, 7, 7.03125, -7, 8, huge])
    model.save_pretrained(folder)
    return folder


def without_inputs(tensors):
    return {name: tensor for name, tensor in tensors.items() if ".input_" not in name[-20:]}


@pytest.mark.parametrize(
    "scheme, dtype",
    [(scheme, torch.bfloat16) for scheme in BITS]
    + [("NVFP4A16", torch.float32), ("NVFP4A16", torch.float16), ("FP8", torch.float32)],
)
def test_rtn_has_the_packages_bytes_and_reads_its_checkpoint(
    bitpress, quantize, tiny_model, tmp_path, out, scheme, dtype
):
    huge = 3e30 if scheme == "MXFP4A16" else 9
    source = with_edge_cases(tiny_model("llama"), tmp_path / "source", dtype, huge)
    theirs = compress_with_the_package(source, tmp_path / "theirs", scheme, dtype)
    summary = quantize(source, out, scheme, "rtn")
    assert summary["bits_per_weight"] == pytest.approx(BITS[scheme], abs=0.01)
    expected, ours = load_tensors(theirs), load_tensors(out)
    assert not unequal(without_inputs(ours), without_inputs(expected))
    assert {name: (t.dtype, t.shape) for name, t in ours.items()} == {
        name: (t.dtype, t.shape) for name, t in expected.items()
    }
    config = QuantizationConfig.model_validate(
        read_json(out / "config.json")["quantization_config"]
    )
    group, preset = config.config_groups["group_0"], preset_name_to_scheme(scheme, ["Linear"])
    numbers = {"num_bits", "type", "strategy", "group_size", "dynamic", "scale_dtype"}
    for side in ("weights", "input_activations"):
        got, wanted = (getattr(one, side) for one in (group, preset))
        assert (got and got.model_dump(include=numbers)) == (
            wanted and wanted.model_dump(include=numbers)
        )

    bitpress.run("verify", theirs, "--against", source)
    bitpress.run("convert", theirs, "-o", tmp_path / "moved", "--format", "compressed-tensors")
    moved = load_tensors(tmp_path / "moved")
    for name in moved:
        if scheme == "FP8" and name.endswith("weight_scale"):  # Each row now has a copy.
            moved[name] = moved[name].unique()
    assert not unequal(moved, expected)
    if scheme not in STATIC:
        recipe = ("--recipe", theirs / "config.json", "--method", "rtn")
        bitpress.quantize(source, tmp_path / "again", *recipe)
        assert not unequal(load_tensors(tmp_path / "again"), expected)


@pytest.mark.parametrize("scheme", ["NVFP4A16", "MXFP4A16"])
def test_transformers_loads_each_method_and_each_loses_less(
    bitpress, quantize, loss, tiny_model, tmp_path, scheme
):
    source = tiny_model("llama")
    errors, losses = {}, {}
    for method in ("rtn", "search", "fast", "gptq"):
        out, twin = tmp_path / method, tmp_path / f"{method}-twin"
        summary = quantize(source, out, scheme, method)
        assert summary["format"] == "compressed-tensors" and summary["runtimes"][0]["loads"]
        bitpress.dequantize(out, twin)
        ours, theirs = (logits(load_model(folder, torch.bfloat16)) for folder in (twin, out))
        assert distance(ours, theirs) < 1e-4
        errors[method] = bitpress.json("verify", out, "--against", source)["relative_error"]
        losses[method] = loss(out, source)
    assert errors["search"] < errors["rtn"] and losses["gptq"] < losses["search"]


@pytest.mark.parametrize("scheme", ["NVFP4", "MXFP4", "MXFP8", "FP8"])
def test_activations_are_rounded_as_in_transformers(
    bitpress, quantize, loss, tiny_model, out, scheme
):
    source = out.with_name("source")
    load_model(tiny_model("llama-wide"), torch.bfloat16).save_pretrained(source)
    summary = quantize(source, out, scheme)
    assert summary["method"] == ("fast" if scheme in STATIC else "search")
    bitpress.dequantize(out, out.with_name("plain"), "--dtype", "f32")
    model = load_model(out, torch.bfloat16)
    logits(model)  # The first forward pass decompresses it.
    torch.nn.Module.float(model)  # Else the noise of BF16 would add to the loss.
    expected = torch_loss.comparison(model, load_model(source), WINDOWS)["kl_mean"]
    assert loss(out, source) == pytest.approx(expected, rel=0.08)
    assert loss(out.with_name("plain"), source) < 0.7 * expected


@pytest.mark.parametrize("method", ["rtn", "fast", "gptq"])
@pytest.mark.parametrize("scheme", STATIC)
def test_input_scales_hold_the_largest_input(quantize, tiny_model, out, scheme, method):
    quantize(tiny_model("llama"), out, scheme, method)
    tensors = load_tensors(out)
    largest = largest_inputs(load_model(tiny_model("llama")), WINDOWS)
    assert len(largest) == 14
    for module, value in largest.items():
        expected = 2688 / value if scheme == "NVFP4" else value / 448
        assert tensors[module + STATIC[scheme]].item() == pytest.approx(expected, rel=0.02)
    assert read_json(out / "config.json")["quantization_config"]["kv_cache_scheme"] is None


@pytest.mark.parametrize("method", ["rtn", "search", "gptq"])
@pytest.mark.parametrize(
    "model, sets",
    [
        ("llama", ["self_attn.q_proj self_attn.k_proj self_attn.v_proj"]),
        ("qwen3.5-text", ["linear_attn.in_proj_qkv linear_attn.in_proj_z"]),
        ("qwen3-moe", [f"mlp.experts.{n}.gate_proj mlp.experts.{n}.up_proj" for n in (0, 3)]),
    ],
)
def test_fused_layers_share_their_global_scale(
    bitpress, quantize, tiny_model, tmp_path, out, model, sets, method
):
    bitpress.dequantize(tiny_model(model), source := tmp_path / "source")
    tensors = load_tensors(source)
    for size, modules in enumerate(sets, 1):
        tensors[f"{LAYER}.{modules.split()[-1]}.weight"][5, 7] = 3.0**size
    quantize(save_shards(source, tensors), out, "NVFP4A16", method)
    tensors = load_tensors(out)
    for size, modules in enumerate(sets, 1):
        (shared,) = {tensors[f"{LAYER}.{m}.weight_global_scale"].item() for m in modules.split()}
        assert 896 < shared * 3**size < 2689
    if method != "rtn":  # Marlin takes smaller scales for zero.
        scales = [t.float().min() for name, t in tensors.items() if name.endswith("weight_scale")]
        assert min(scales) >= 2**-6


def test_experts_share_input_scales_and_the_head_needs_none(quantize, tiny_model, out):
    summary = quantize(tiny_model("qwen3-moe"), out, "NVFP4", None, "--include", "lm_head")
    tensors = load_tensors(out)
    down = [f"{LAYER}.mlp.experts.{n}.down_proj.input_global_scale" for n in range(4)]
    assert len({tensors[name].item() for name in down}) == 1
    assert "lm_head.weight_packed" in tensors and "lm_head.input_global_scale" not in tensors
    assert any("NVFP4A16" in fallback["what"] for fallback in summary["fallbacks"])


def test_gptq_keeps_pruned_weights_zero(bitpress, quantize, decode, tiny_model, tmp_path, out):
    pruned = tmp_path / "pruned"
    bitpress.run("sparsify", tiny_model("llama"), "-o", pruned, "--skip-slide")
    quantize(pruned, out, "NVFP4A16", "gptq")
    zeros = load_tensors(pruned)[DOWN] == 0
    assert zeros.any() and not decode(out)[DOWN][zeros].any()


def test_fp8_in_a_named_format_stays_weights_alone(bitpress, text, tiny_model, out):
    def scheme_with(*flags):
        named = ("--format", "compressed-tensors", "--dry-run")
        groups = bitpress.quantize(tiny_model("llama"), out, *named, *flags)["groups"]
        return next(group["detail"] for group in groups if group["action"] == "compressed")

    data = ("--calibration", text, "--context", 64)
    assert scheme_with("--scheme", "FP8") == "FP8"
    assert scheme_with("--scheme", "FP8", *data) == "FP8_STATIC"
    assert scheme_with("--scheme", "fp8_static", "--method", "gptq", *data) == "FP8_STATIC"


@pytest.mark.parametrize("scheme", ["MXFP4A16", "NVFP4A16"])
@pytest.mark.parametrize(
    "flags",
    [
        ("--bits", 3),
        ("--group-size", 64),
        ("--asym",),
        ("--format", "gptq"),
        ("--method", "signround"),
    ],
)
def test_flags_that_contradict_the_scheme_are_refused(bitpress, llama, out, scheme, flags):
    assert scheme in bitpress.refusal(llama, out, "--scheme", scheme, *flags, status=WRONG_USAGE)


def test_a_recipes_numbers_may_be_in_quotes(bitpress, llama, tmp_path, out):
    weights = {"num_bits": "4", "type": "FLOAT", "strategy": "tensor_group", "group_size": "16"}
    groups = {"all": {"targets": ["Linear"], "weights": weights}}
    recipe = {"quant_method": "compressed-tensors", "config_groups": groups}
    bitpress.quantize(llama, out, "--recipe", write_json(tmp_path / "recipe.json", recipe))
    assert f"{DOWN}_global_scale" in load_tensors(out)


def test_measured_scales_need_time_and_a_model_that_runs(bitpress, tiny_model, llama, out):
    flags = ("--scheme", "NVFP4", "--time", "0.001s", "--context", 64)
    assert "too short" in bitpress.refusal(tiny_model("llama"), out, *flags, status=WRONG_USAGE)
    write_json(llama / "config.json", read_json(llama / "config.json") | {"model_type": "other"})
    assert "--scheme NVFP4A16" in bitpress.refusal(llama, out, "--scheme", "NVFP4")


def test_fused_layers_with_two_global_scales_are_not_converted(bitpress, llama, tmp_path, out):
    bitpress.quantize(llama, model := tmp_path / "model", "--scheme", "NVFP4A16")
    tensors = load_tensors(model)
    tensors[f"{LAYER}.self_attn.k_proj.weight_global_scale"] *= 2
    flags = ("-o", out, "--format", "compressed-tensors")
    assert "another global scale" in bitpress.error("convert", save_shards(model, tensors), *flags)


def test_a_nan_is_blamed_on_its_own_tensor_among_fused_ones(bitpress, llama, out):
    tensors, name = load_tensors(llama), f"{LAYER}.self_attn.v_proj.weight"
    tensors[name][3, 1] = torch.nan
    message = bitpress.error(
        "quantize", save_shards(llama, tensors), "-o", out, "--scheme", "NVFP4A16"
    )
    assert name in message and "NaN" in message


@pytest.mark.parametrize(
    "scheme, name, value",
    [
        ("MXFP4A16", f"{DOWN}_scale", 255),
        ("NVFP4A16", f"{DOWN}_global_scale", 0),
        ("NVFP4A16", f"{DOWN}_global_scale", torch.inf),
        ("NVFP4", f"{LAYER}.mlp.down_proj.input_global_scale", 0),
        ("NVFP4", f"{LAYER}.mlp.down_proj.input_global_scale", None),
    ],
)
def test_a_damaged_scale_is_found(bitpress, quantize, tiny_model, out, scheme, name, value):
    quantize(tiny_model("llama"), out, scheme)
    tensors = load_tensors(out)
    if value is None:
        del tensors[name]
    else:
        tensors[name].view(-1)[-1] = value
    assert f"{LAYER}.mlp.down_proj" in bitpress.error("verify", save_shards(out, tensors))

"""MXFP4A16, against the compressed-tensors package and transformers."""

import pytest
import torch
from checkpoints import write_json
from compressed_tensors import ModelCompressor, QuantizationConfig
from compressed_tensors.quantization import apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams
from torch_checkpoints import distance, load_model, load_tensors, logits, save_shards, unequal

MXFP4 = ("--scheme", "MXFP4A16")
DOWN = "model.layers.0.mlp.down_proj.weight"


@pytest.fixture
def source(tiny_model, tmp_path):
    """With ties, both zeros, an empty group, and maxima near the step between two scales."""
    model = load_model(tiny_model("llama"), torch.bfloat16)
    weight = model.get_parameter(DOWN).data
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 0])
    weight[0, :16] = torch.cat([ties, -ties])
    weight[1, :32] = 0
    weight[2:8, 0] = torch.tensor([6.96875, 7, 7.03125, -7, 8, 3e30])
    model.save_pretrained(tmp_path / "source")
    return tmp_path / "source"


def compress_with_the_package(source, folder):
    model = load_model(source, torch.bfloat16)
    scheme = preset_name_to_scheme("MXFP4A16", ["Linear"])
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            groups = module.weight.unflatten(1, (-1, 32))
            scales, _ = calculate_qparams(groups.amin(2), groups.amax(2), scheme.weights)
            module.weight_scale.data = scales.detach()
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


def test_rtn_has_the_packages_bytes_and_reads_its_checkpoint(bitpress, source, tmp_path, out):
    theirs = compress_with_the_package(source, tmp_path / "theirs")
    assert bitpress.quantize(source, out, *MXFP4, "--method", "rtn")["bits_per_weight"] == 4.25
    expected = load_tensors(theirs)
    assert f"{DOWN}_packed" in expected and not unequal(load_tensors(out), expected)
    bitpress.run("verify", theirs, "--against", source)
    bitpress.run("convert", theirs, "-o", tmp_path / "moved", "--format", "compressed-tensors")
    bitpress.quantize(
        source, tmp_path / "again", "--recipe", theirs / "config.json", "--method", "rtn"
    )
    for name in ("moved", "again"):
        assert not unequal(load_tensors(tmp_path / name), expected)


def test_transformers_loads_each_method_and_each_loses_less(bitpress, tiny_model, tmp_path):
    source = tiny_model("llama")
    ids = torch.randint(300, (4096,), generator=torch.Generator().manual_seed(0))
    text = write_json(tmp_path / "ids.jsonl", {"input_ids": ids.tolist()})
    errors, losses = {}, {}
    for method in ("rtn", "search", "gptq"):
        out, twin = tmp_path / method, tmp_path / f"{method}-twin"
        data = ("--calibration", text, "--context", 64) * (method == "gptq")
        summary = bitpress.quantize(source, out, *MXFP4, "--method", method, *data)
        assert summary["format"] == "compressed-tensors" and summary["runtimes"][0]["loads"]
        bitpress.dequantize(out, twin)
        ours, theirs = (logits(load_model(folder, torch.bfloat16)) for folder in (twin, out))
        assert distance(ours, theirs) < 1e-4
        errors[method] = bitpress.json("verify", out, "--against", source)["relative_error"]
        losses[method] = bitpress.json(
            "eval", out, "--against", source, "--text", text, "--context", 64
        )["kl_mean"]
    assert errors["search"] < errors["rtn"] and losses["gptq"] < losses["search"]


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
def test_flags_that_contradict_the_scheme_are_refused(bitpress, llama, out, flags):
    assert "MXFP4A16" in bitpress.error("quantize", llama, "-o", out, *MXFP4, *flags, status=2)


def test_a_scale_that_means_nan_is_found(bitpress, llama, out):
    bitpress.quantize(llama, out, *MXFP4)
    tensors = {name: tensor.clone() for name, tensor in load_tensors(out).items()}
    tensors[f"{DOWN}_scale"][3, 1] = 255
    assert DOWN in bitpress.error("verify", save_shards(out, tensors))

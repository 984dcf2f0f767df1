"""Mixture-of-experts checkpoints, with separate or fused experts."""

import subprocess
import sys
from pathlib import Path

import pytest
import synthetic
import torch
from checkpoints import differing, read_tensors, write_json
from torch_checkpoints import distance, load_model, load_tensors, logits, save_shards

import families

MODULE_FORMATS = ["auto-round", "gptq", "compressed-tensors"]


@pytest.fixture
def separate(tmp_path):
    return synthetic.write_checkpoint(tmp_path / "separate", families.qwen3_moe(fused=False))


def fuse(source, folder, transposed):
    """The same weights with 3-D experts, as transformers fuses them: gate rows first."""
    tensors = load_tensors(source)
    for experts in ("model.layers.0.mlp.experts", "model.layers.1.mlp.experts"):
        gate, up, down = (
            torch.stack([tensors.pop(f"{experts}.{e}.{name}_proj.weight") for e in range(4)])
            for name in ("gate", "up", "down")
        )
        for name, fused in {"gate_up_proj": torch.cat([gate, up], 1), "down_proj": down}.items():
            tensors[f"{experts}.{name}"] = fused.mT if transposed else fused
    save_shards(folder, tensors)
    (folder / "config.json").write_bytes((source / "config.json").read_bytes())
    return folder


def loads_in_transformers(summary):
    return next(entry["loads"] for entry in summary["runtimes"] if entry["name"] == "transformers")


@pytest.mark.parametrize("format_name", MODULE_FORMATS)
@pytest.mark.parametrize("transposed", [False, True], ids=["out-in", "in-out"])
@pytest.mark.parametrize("width", [256, 128, 64])  # the last two make one of the tensors square
def test_fused_experts_give_what_separate_ones_do(
    bitpress, tmp_path, out, format_name, transposed, width
):
    model = families.qwen3_moe(fused=False, width=width)
    separate = synthetic.write_checkpoint(tmp_path / "separate", model)
    bitpress.quantize(separate, tmp_path / "expected", "--format", format_name)
    bitpress.quantize(fuse(separate, tmp_path / "fused", transposed), out, "--format", format_name)
    assert differing(read_tensors(out), read_tensors(tmp_path / "expected")) == []


def test_experts_that_cannot_be_split_are_refused(bitpress, tmp_path, out):
    model = families.qwen3_moe(fused=True, transposed=True)
    model.config["model_type"] = "gpt_oss"  # whose gate and up columns alternate
    source = synthetic.write_checkpoint(tmp_path / "source", model)
    assert "--ignore experts" in bitpress.refusal(source, out)
    bitpress.quantize(source, out, "--ignore", "experts")


@pytest.mark.parametrize("format_name", ["groupwise-int", "fp8-perrow"])
def test_tensor_formats_keep_experts_fused(bitpress, decode, separate, tmp_path, out, format_name):
    source = fuse(separate, tmp_path / "fused", transposed=False)
    bitpress.quantize(source, out, "--format", format_name, "--bits", 8)

    decoded = decode(out)
    for name, weight in load_tensors(source).items():
        if ".experts." in name:
            assert 0 < distance(decoded[name], weight) < 0.03


@pytest.mark.parametrize("format_name", MODULE_FORMATS)
@pytest.mark.parametrize("fused", [False, True], ids=["separate", "fused"])
def test_ignoring_one_expert_keeps_that_layers_experts(bitpress, tmp_path, out, format_name, fused):
    source = synthetic.write_checkpoint(tmp_path / "source", families.qwen3_moe(fused=fused))
    flags = ("--format", format_name, "--ignore", "layers.0.mlp.experts.3")
    assert bitpress.quantize(source, out, *flags)["warnings"]

    before, after = read_tensors(source), read_tensors(out)
    kept = {name for name in before if ".experts." in name and after.get(name) == before[name]}
    assert kept == {name for name in before if "layers.0.mlp.experts." in name}


class TestTransformers:
    @pytest.fixture
    def source(self, separate, tmp_path):
        return fuse(separate, tmp_path / "fused", transposed=False)

    @pytest.fixture
    def check(self, bitpress, source, tmp_path, out):
        def check(*flags):
            assert loads_in_transformers(bitpress.quantize(source, out, *flags))
            bitpress.dequantize(out, tmp_path / "twin", "--dtype", "f32")
            model = load_model(out)
            for module in model.modules():
                module.quantization_enabled = False
            twin = load_model(tmp_path / "twin")
            # Rounding may tip a token to another expert, so the twin follows the model's choices.
            choices = []
            for ours, theirs in zip(model.model.layers, twin.model.layers, strict=True):
                assert torch.equal(ours.mlp.gate.weight, theirs.mlp.gate.weight)
                ours.mlp.gate.register_forward_hook(lambda _, __, chosen: choices.append(chosen))
                theirs.mlp.gate.register_forward_hook(lambda *_: choices.pop(0))
            assert distance(logits(model), logits(twin)) < 0.01

        return check

    @pytest.mark.parametrize("scheme", ["W4A16", "W3A16", "W8G-1", "FP8_DYNAMIC"])
    def test_compressed_tensors_loads(self, check, scheme):
        check("--format", "compressed-tensors", "--scheme", scheme)

    @pytest.mark.parametrize("pattern", ["experts", "self_attn"])
    def test_a_part_may_stay_in_float(self, check, pattern):
        check("--format", "compressed-tensors", "--ignore", pattern)

    @pytest.mark.parametrize("key", ["experts", "self_attn"])
    def test_experts_may_have_their_own_width(self, check, tmp_path, key):
        recipe = {"quant_method": "auto-round", "iters": 0, "extra_config": {key: {"bits": 8}}}
        path = write_json(tmp_path / "recipe.json", recipe)
        check("--format", "compressed-tensors", "--recipe", path)

    def test_one_layers_experts_in_float(self, check):
        check("--format", "compressed-tensors", "--ignore", "layers.0.mlp")

    def test_separate_experts_in_float_get_a_warning(self, bitpress, separate, out):
        flags = ("--format", "compressed-tensors", "--ignore", "layers.1.mlp.experts")
        (warning,) = bitpress.quantize(separate, out, *flags)["warnings"]
        assert "transformers will not load this: it fails on experts in float" in warning
        with pytest.raises(RuntimeError, match="conversion"):
            load_model(out)

    @pytest.mark.parametrize("scheme", ["W4A16_ASYM", "W8A8", "FP8_BLOCK"])
    def test_the_summary_names_what_it_cannot_fuse(self, bitpress, source, out, scheme):
        flags = ("--format", "compressed-tensors", "--scheme", scheme, "--dry-run")
        assert not loads_in_transformers(bitpress.quantize(source, out, *flags))

    def test_auto_round_loads(self, bitpress, source, tmp_path, out):
        bitpress.quantize(source, out)
        bitpress.dequantize(out, tmp_path / "twin", "--dtype", "f32")
        # Loading it turns expert fusion off for the whole process, so it gets its own.
        script = (
            "import sys, torch, torch_checkpoints as t;"
            "torch.save(t.logits(t.load_model(sys.argv[1], torch.float16)), sys.argv[2])"
        )
        command = [sys.executable, "-c", script, out, tmp_path / "logits.pt"]
        subprocess.run(command, cwd=Path(__file__).parent, check=True, timeout=600)
        expected = logits(load_model(tmp_path / "twin"))
        assert distance(torch.load(tmp_path / "logits.pt"), expected) < 0.02


@pytest.mark.parametrize("words", ["quantize --format compressed-tensors", "sparsify --skip-slide"])
def test_a_family_whose_split_experts_transformers_loses(bitpress, tiny_model, out, words):
    command, *flags = words.split()
    summary = bitpress.json(command, tiny_model("qwen3-vl-moe"), "-o", out, *flags)
    assert not loads_in_transformers(summary)
    assert any("random numbers" in warning for warning in summary["warnings"])

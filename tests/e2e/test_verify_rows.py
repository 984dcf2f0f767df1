"""`verify --against` holds a copy to equality, and each compressed row to its scheme."""

import pytest
import torch
from safetensors.torch import load_file, save_file

DOWN = "model.layers.1.mlp.down_proj"


def damage(folder, name, change):
    tensors = {key: t.clone() for key, t in load_file(folder / "model.safetensors").items()}
    change(tensors[name])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def zero_half(tensor):
    tensor.view(-1)[: tensor.numel() // 2] = 0


def flip_a_bit(tensor):
    tensor.view(torch.int16).view(-1)[7] ^= 1


@pytest.mark.parametrize(
    "flags, name, change",
    [
        ((), "model.embed_tokens.weight", zero_half),
        ((), "model.norm.weight", flip_a_bit),
        ((), f"{DOWN}.scales", zero_half),
        (("--bits", 2), f"{DOWN}.scales", zero_half),
        ((), f"{DOWN}.scales", lambda scales: scales[:, 5].mul_(1.5)),
        ((), f"{DOWN}.qweight", lambda words: words[:8, 5].zero_()),
        (("--format", "compressed-tensors"), f"{DOWN}.weight_scale", zero_half),
        (("--format", "compressed-tensors"), f"{DOWN}.weight_scale", lambda s: s[9].mul_(2)),
        (("--format", "gptq"), f"{DOWN}.scales", lambda s: s[:, ::2].mul_(0.5)),
        (("--format", "compressed-tensors"), f"{DOWN}.weight_scale", lambda s: s[::2].mul_(1.5)),
        (("--scheme", "FP8_DYNAMIC"), f"{DOWN}.weight_scale", lambda s: s[9].mul_(0.5)),
        (("--scheme", "W8A8"), f"{DOWN}.weight", lambda codes: codes[9, :32].zero_()),
    ],
)
def test_damage_is_named(bitpress, llama, out, flags, name, change):
    bitpress.quantize(llama, out, *flags)
    bitpress.run("verify", out, "--against", llama)
    damage(out, name, change)
    assert name.rpartition(".")[0] in bitpress.error("verify", out, "--against", llama)


def test_a_pruned_row_may_lose_only_its_share(bitpress, llama, out):
    bitpress.run("sparsify", llama, "-o", out, "--skip-slide")
    bitpress.run("verify", out, "--against", llama)
    damage(out, f"{DOWN}.weight", lambda weight: weight[3, :64].zero_())
    assert "row 3" in bitpress.error("verify", out, "--against", llama)


@pytest.mark.parametrize("lose", [zero_half, lambda weight: weight[:, 64:].zero_()])
def test_a_dequantized_model_passes_unless_weights_are_lost(bitpress, llama, quantized, out, lose):
    bitpress.dequantize(quantized, out, "--dtype", "f16")
    bitpress.run("verify", out, "--against", llama)
    bitpress.run("verify", out, "--against", quantized)
    damage(out, "model.embed_tokens.weight", lose)
    assert "embed_tokens" in bitpress.error("verify", out, "--against", llama)

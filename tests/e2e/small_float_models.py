"""FP4 and FP8 checkpoints as the compressed-tensors package makes them."""

from pathlib import Path

import torch
from compressed_tensors import ModelCompressor, QuantizationConfig
from compressed_tensors.quantization import apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch_checkpoints import load_model

FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


def fused_range(model, name: str):
    parent, leaf = name.rsplit(".", 1)
    leaves = next((leaves for leaves in FUSED if leaf in leaves), (leaf,))
    return torch.cat(
        [model.get_parameter(f"{parent}.{one}.weight").data for one in leaves]
    ).aminmax()


def compress_with_the_package(source: Path, folder: Path, preset: str, dtype) -> Path:
    """Static input scales get a fixed value."""
    model = load_model(source, dtype)
    scheme = preset_name_to_scheme(preset, ["Linear"])
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for name, module in model.named_modules():
        if not hasattr(module, "weight_scale"):
            continue
        extremes, shared = fused_range(model, name), None
        if hasattr(module, "weight_global_scale"):
            module.weight_global_scale.data = shared = generate_gparam(*extremes)
        if scheme.weights.group_size:
            extremes = module.weight.data.unflatten(1, (-1, scheme.weights.group_size)).aminmax(
                dim=2
            )
        module.weight_scale.data, _ = calculate_qparams(*extremes, scheme.weights, shared)
        for scale, value in (("input_scale", 1 / 32), ("input_global_scale", 200)):
            if hasattr(module, scale):
                getattr(module, scale).data.fill_(value)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


@torch.no_grad()
def largest_inputs(model, windows: torch.Tensor) -> dict[str, float]:
    largest = {}
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            module.register_forward_pre_hook(
                lambda _, inputs, name=name: largest.update({name: inputs[0].abs().max().item()})
            )
    model(windows)
    return largest

"""A tiny GPT-OSS in the form in which the real ones are published."""

from pathlib import Path

import torch
from checkpoints import read_json, write_json
from gguf_models import changed, save
from torch_checkpoints import load_tensors, save_shards

EXPERTS = "model.layers.1.mlp.experts"
IN_FLOAT = ["model.layers.*.self_attn", "model.layers.*.mlp.router"]
IN_FLOAT += ["model.embed_tokens", "lm_head"]


def save_gpt_oss(folder: Path) -> Path:
    """The experts have random codes, negative zeros among them."""
    save(changed("gpt_oss", {"swiglu_limit": 7.0, "intermediate_size": 96}), folder)
    tensors = {name: tensor.bfloat16() for name, tensor in load_tensors(folder).items()}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        groups = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, groups, dtype=torch.uint8)
    manifest = {"quant_method": "mxfp4", "modules_to_not_convert": IN_FLOAT}
    config = read_json(folder / "config.json") | {"dtype": "bfloat16"}
    write_json(folder / "config.json", config | {"quantization_config": manifest})
    return save_shards(folder, tensors)

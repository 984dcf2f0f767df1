"""Checkpoints as torch tensors, and the comparisons that several formats' tests share."""

from pathlib import Path

import torch
from checkpoints import INDEX, write_json
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]
TOKENS = torch.arange(3, 35)[None]


def load_tensors(folder: Path) -> Tensors:
    shards = (load_file(file) for file in sorted(folder.glob("*.safetensors")))
    return {name: tensor.clone() for shard in shards for name, tensor in shard.items()}


def save_shards(folder: Path, *shards: Tensors) -> Path:
    """Replaces the folder's weights, with the reference writer."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob("model*.safetensors*"):
        old.unlink()
    weight_map = {}
    for number, shard in enumerate(shards):
        file = "model.safetensors" if len(shards) == 1 else f"model-part{number}.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in shard.items()}, folder / file)
        weight_map |= dict.fromkeys(shard, file)
    if len(shards) > 1:
        write_json(folder / INDEX, {"metadata": {}, "weight_map": weight_map})
    return folder


def unequal(actual: Tensors, expected: Tensors) -> list[str]:
    """Names that are missing on one side, or differ in type, shape or value."""
    return sorted(
        name
        for name in actual | expected
        if name not in actual
        or name not in expected
        or actual[name].dtype != expected[name].dtype
        or not torch.equal(actual[name].float(), expected[name].float())
    )


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


def load_model(folder: Path, dtype=torch.float32, auto_class=AutoModelForCausalLM, **options):
    """The model, having checked that the file and the architecture name the same tensors."""
    model, info = auto_class.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **options
    )
    assert not any(info.values()), info
    return model


@torch.no_grad()
def logits(model, tokens: torch.Tensor = TOKENS) -> torch.Tensor:
    """Centred, since a shift that all tokens share would hide an error."""
    values = model(tokens).logits.float()
    return values - values.mean(-1, keepdim=True)

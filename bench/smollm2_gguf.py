"""Takes SmolLM2 to GGUF for llama.cpp's tools, with none of bitpress's code."""

import json
from pathlib import Path
from typing import Any

import gguf
import torch
from llama_gguf import llama_writer
from safetensors.torch import load_file


def reorder_heads(name: str, weight: Any, config: dict[str, Any]) -> Any:
    """llama.cpp rotates neighbouring rows of a head, and transformers the head's two halves."""
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return weight
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    return weight.reshape(-1, 2, half, weight.shape[1]).transpose(1, 2).reshape(weight.shape)


def gguf_name(name: str, config: dict[str, Any]) -> str:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    return str(names.get_name(name, try_suffixes=(".weight",)))


def add_tokenizer(writer: Any, source: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if i in special else 1 for i in range(len(vocabulary))])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def to_gguf(source: Path, path: Path) -> None:
    config = json.loads((source / "config.json").read_text())
    writer = llama_writer(path, config)
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, source, config)
    for name, weight in load_file(source / "model.safetensors").items():
        if weight.ndim == 1:
            writer.add_tensor(gguf_name(name, config), weight.float().numpy())
            continue
        bits = reorder_heads(name, weight, config).view(torch.uint16).numpy()
        writer.add_tensor(gguf_name(name, config), bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

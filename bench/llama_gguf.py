"""Writes a synthetic Llama as GGUF, the only input that llama-quantize takes."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import synthetic


def llama_writer(path: Path, config: dict[str, Any]) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    return writer


def write_gguf(path: Path, model: synthetic.Model) -> None:
    """The weights of `synthetic.write_checkpoint`: matrices in bf16, norms widened to f32.

    The file is for quantizing, not for running: it has no tokenizer, and q and k keep their rows
    in Hugging Face's order.
    """
    config = model.config
    writer = llama_writer(path, config)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_dimension_count(config["head_dim"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in model.tensors.items():
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        data = b"".join(synthetic.tensor_chunks(name, tensor))
        bits = np.frombuffer(data, np.uint16).reshape(tensor.shape)
        if bits.ndim == 1:
            writer.add_tensor(gguf_name, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(gguf_name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

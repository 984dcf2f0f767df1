"""A tiny model of every type that converts to MLX, and what mlx-lm makes of a folder."""

from pathlib import Path

import mlx.core as mx
import numpy as np
from gguf_models import changed
from mlx_lm import utils
from runnable import RUNNABLE, YARN
from tiny_models import MODELS, TinyModel, rope

IDS = np.random.default_rng(0).integers(280, size=24).tolist()  # later ids may stand for images

_TYPES = (
    "llama mistral smollm3 ministral3 mixtral llama4 helium seed_oss ernie4_5 hunyuan_v1_dense "
    "internlm3 iquestcoder mistral3 llava qwen2 qwen2_vl qwen2_5_vl qwen2_moe qwen3 qwen3_moe "
    "mellum qwen3_vl qwen3_vl_moe qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe gemma gemma2 gemma3 "
    "gemma3_text gemma4 gemma4_text gemma4_unified deepseek_v2 deepseek_v3 glm4_moe_lite dots1 "
    "solar_open glm4_moe minimax_m2 glm glm4 olmo2 olmo3 olmoe exaone4 exaone_moe granite "
    "granitemoe phi phi3 gpt_oss cohere cohere2 stablelm starcoder2 nemotron gpt2"
)
LLAMA4 = {"num_hidden_layers": 4, "no_rope_layer_interval": 4, "attention_chunk_size": 16}
LONG_WINDOW = {"sliding_window": 256}
# Where a model of RUNNABLE has what mlx-lm ignores: that option, and a model without it.
IGNORED = {
    "mistral": ("sliding_window", LONG_WINDOW),
    "qwen2": ("sliding_window", LONG_WINDOW),
    "gemma2": ("sliding_window", LONG_WINDOW),
    "starcoder2": ("sliding_window", LONG_WINDOW),
    "glm": ("partial_rotary_factor", {"partial_rotary_factor": 1.0}),
    "phi3": ("short_factor", {"original_max_position_embeddings": 640} | rope("default")),
    "gpt_oss": ("swiglu_limit", {"swiglu_limit": 7.0} | rope("yarn", **YARN)),
}

CONVERTIBLE = {name: RUNNABLE[name] for name in _TYPES.split()}
CONVERTIBLE |= {name: changed(name, options) for name, (_, options) in IGNORED.items()}
# Options that take another way through the conversion.
CONVERTIBLE |= {name: MODELS[name] for name in ("llama-tied-biased", "llama-3-rope", "qwen2-yarn")}
CONVERTIBLE |= {
    "llama4": changed("llama4", {"num_experts_per_tok": 1} | LLAMA4),
    # transformers tells from their shapes how these experts lie, so none may be square.
    "qwen3_vl_moe": changed("qwen3_vl_moe", {"moe_intermediate_size": 96}),
    "phi": changed("phi", {"qk_layernorm": False}),
    "glm4-tied": changed("glm4", {"tie_word_embeddings": True}),
    "qwen3_5_moe_text": TinyModel("qwen3_5_moe_text", RUNNABLE["qwen3_5_moe"].options),
}


def mlx_logits(folder: Path, vocabulary: int = 300) -> np.ndarray:
    """[tokens, vocabulary] for IDS, in F32. Loading is strict about spare and missing tensors."""
    model, _ = utils.load_model(folder)
    model.set_dtype(mx.float32)
    return np.array(model(mx.array([IDS]) % vocabulary)[0].astype(mx.float32))


def mlx_tensors(folder: Path) -> dict[str, mx.array]:
    return {k: v for file in folder.glob("*.safetensors") for k, v in mx.load(str(file)).items()}


def mlx_convert(source: Path, out: Path, quantize: bool = True, **options) -> Path:
    """What `mlx_lm.convert` writes, but for the tokenizer. A packed source is decoded first."""
    model, config = utils.load_model(source)
    if config.pop("quantization", None):
        del config["quantization_config"]
        model = utils.dequantize_model(model)
    if quantize:
        model, config = utils.quantize_model(
            model, config, **{"group_size": None, "bits": None} | options
        )
    utils.save_model(out, model)
    utils.save_config(config, out / "config.json")
    return out

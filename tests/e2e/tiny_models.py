"""Small random models of each family that bitpress runs, built and saved by transformers."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 300
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
DELTA_NET = {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 64, "num_position_embeddings": 16, "patch_size": 2}
GEMMA = {
    "head_dim": 32,
    "sliding_window": 9,
    "query_pre_attn_scalar": 24,
    "layer_types": ["sliding_attention", "full_attention"],
}


def rope(kind: str, **options) -> dict:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **options}}


def byte_tokenizer() -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = alphabet + [f"w{i}" for i in range(VOCABULARY - len(alphabet))]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@dataclass(frozen=True)
class TinyModel:
    model_type: str
    options: dict = field(default_factory=dict)
    vision: dict | None = None

    @property
    def auto_class(self):
        if self.vision:
            return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM

    def config(self):
        options = self.options if self.model_type == "gpt2" else SIZES | self.options
        if self.vision:
            options = {"text_config": options, "vision_config": self.vision}
        return transformers.AutoConfig.for_model(self.model_type, **options)

    @torch.no_grad()
    def save(self, folder: Path) -> Path:
        """Every tensor is random, so that one that is ignored changes the logits."""
        torch.manual_seed(0)
        model = self.auto_class.from_config(self.config(), dtype=torch.float32)
        for weight in model.state_dict().values():
            if not weight.is_floating_point() or weight.ndim == 0:
                continue
            if weight.ndim == 1:
                weight.add_(0.2 * torch.randn_like(weight))
            else:
                weight.normal_(std=weight.shape[-1] ** -0.5)
        model.save_pretrained(folder)
        byte_tokenizer().save(str(folder / "tokenizer.json"))
        return folder


MODELS = {
    "llama": TinyModel("llama"),
    "llama-large-vocabulary": TinyModel("llama", {"vocab_size": 9000}),
    "llama-wide": TinyModel("llama", {"hidden_size": 128, "num_key_value_heads": 4}),
    "llama-tied-biased": TinyModel(
        "llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}
    ),
    "llama-3-rope": TinyModel(
        "llama",
        rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=32,
        ),
    ),
    "mistral": TinyModel("mistral", {"sliding_window": 9}),
    "smollm3": TinyModel("smollm3", {"no_rope_layer_interval": 2}),
    "qwen2": TinyModel(
        "qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
    ),
    "qwen2-yarn": TinyModel("qwen2", rope("yarn", factor=4.0, original_max_position_embeddings=64)),
    "qwen3": TinyModel("qwen3", {"head_dim": 32}),
    "qwen3-moe": TinyModel("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-unnormalized": TinyModel("qwen3_moe", EXPERTS | {"mlp_only_layers": [0]}),
    "qwen3-vl": TinyModel(
        "qwen3_vl",
        {"head_dim": 32} | rope("default", mrope_section=[6, 5, 5]),
        QWEN_VISION | {"deepstack_visual_indexes": [0]},
    ),
    "qwen3-vl-moe": TinyModel(
        "qwen3_vl_moe",
        {"head_dim": 32} | EXPERTS | rope("default", mrope_section=[6, 5, 5]),
        QWEN_VISION | {"deepstack_visual_indexes": [0]},
    ),
    "qwen3.5": TinyModel("qwen3_5", DELTA_NET, QWEN_VISION),
    "qwen3.5-text": TinyModel("qwen3_5_text", DELTA_NET),
    "qwen3.5-moe": TinyModel(
        "qwen3_5_moe", DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 64}, QWEN_VISION
    ),
    "gemma3-text": TinyModel("gemma3_text", GEMMA),
    "gemma3": TinyModel(
        "gemma3",
        GEMMA
        | {
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            }
        },
        {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
        | {"num_attention_heads": 2, "image_size": 32, "patch_size": 2},
    ),
    "gpt2": TinyModel(
        "gpt2",
        {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
        | {"bos_token_id": 1, "eos_token_id": 1},
    ),
}

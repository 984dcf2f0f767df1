"""A tiny model of every type that bitpress runs, with the options that set the type apart."""

from tiny_configs import tiny_config
from tiny_models import DELTA_NET, EXPERTS, GEMMA, MODELS, QWEN_VISION, TinyModel, rope

HEAD = {"head_dim": 32}
WINDOW = {"sliding_window": 9}
BOTH_WINDOWS = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
MIXTRAL = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ROUTED |= {"n_shared_experts": 2, "n_group": 4, "topk_group": 2, "first_k_dense_replace": 1}
LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8}
LATENT |= {"v_head_dim": 16, "num_key_value_heads": 4}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 0.8}
GRANITE |= {"attention_multiplier": 0.2}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "hidden_size_per_layer_input": 0} | BOTH_WINDOWS
GEMMA4_SMALL = GEMMA4 | {"num_hidden_layers": 4, "layer_types": 2 * BOTH_WINDOWS["layer_types"]}
GEMMA4_SMALL |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 300}
GEMMA4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA4_EXPERTS = GEMMA4 | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
GEMMA4_EXPERTS |= {"moe_intermediate_size": 32, "final_logit_softcapping": 3.0}
GEMMA4_EXPERTS |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "pad_token_id": 0}
LLAMA4 = HEAD | MIXTRAL | {"intermediate_size_mlp": 128, "interleave_moe_layer_step": 2}
LLAMA4 |= {"no_rope_layer_interval": 2, "attention_chunk_size": 32, "floor_scale": 20}
COHERE = {"logit_scale": 0.9}
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 2}
CLIP = TOWER | {"model_type": "clip_vision_model"}
SIGLIP = TOWER | {"model_type": "siglip_vision_model"}
MROPE = rope("default", mrope_section=[4, 2, 2])
LONGROPE = {"original_max_position_embeddings": 160, "max_position_embeddings": 640} | rope(
    "longrope",
    partial_rotary_factor=0.75,
    short_factor=[1.0, 1.1, 1.3, 1.7, 2.0, 3.0],
    long_factor=[1.0, 2.0, 4.0, 8.0, 16.0, 32.0],
)


def around(text_type: str, **options) -> dict:
    return {"model_type": text_type, **options}


class Shrunk(TinyModel):
    """The type's default config, made small by general rules."""

    def config(self):
        return tiny_config(self.model_type)


_OPTIONS = {
    "ministral": HEAD | BOTH_WINDOWS,
    "ministral3": HEAD | rope("yarn", **YARN, llama_4_scaling_beta=0.3, mscale=1.0),
    "mixtral": MIXTRAL,
    "llama4_text": LLAMA4,
    "cwm": HEAD | BOTH_WINDOWS,
    "arcee": {},
    "helium": {"head_dim": 16},
    "seed_oss": HEAD,
    "ernie4_5": HEAD | {"use_bias": True},
    "ernie4_5_moe": {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 32},
    "hunyuan_v1_dense": HEAD | rope("dynamic", alpha=10.0, factor=1.0),
    "hunyuan_v1_moe": HEAD | {"num_experts": 4, "moe_topk": 2},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 32},
    "qwen3_next": DELTA_NET
    | EXPERTS
    | {"shared_expert_intermediate_size": 32}
    | rope("default", partial_rotary_factor=0.25),
    "gemma": HEAD,
    "gemma2": GEMMA | CAPS,
    "vaultgemma": GEMMA,
    "gemma4_text": GEMMA4_SMALL,
    "deepseek_v2": ROUTED | LATENT | {"q_lora_rank": None, "topk_method": "group_limited_greedy"},
    "deepseek_v3": ROUTED | LATENT | rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0),
    "youtu": LATENT,
    "dots1": ROUTED,
    "solar_open": HEAD | {k: v for k, v in ROUTED.items() if k != "first_k_dense_replace"},
    "minimax_m2": HEAD | MIXTRAL | rope("default", partial_rotary_factor=0.5),
    "glm": HEAD,
    "glm4": HEAD,
    "glm4_moe": HEAD | ROUTED | {"use_qk_norm": True, "attention_bias": True},
    "glm4_moe_lite": ROUTED | LATENT,
    "olmo": {"clip_qkv": 1.0},
    "olmo2": {},
    "olmo3": BOTH_WINDOWS,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "flex_olmo": {"num_experts": 4, "num_experts_per_tok": 2},
    "exaone4": BOTH_WINDOWS,
    "granite": GRANITE,
    "granitemoe": GRANITE | MIXTRAL,
    "granitemoeshared": GRANITE | MIXTRAL | {"shared_intermediate_size": 32},
    "hyperclovax": GRANITE,
    "phi": {"qk_layernorm": True},
    "phi3": LONGROPE,
    "gpt_oss": HEAD | MIXTRAL | BOTH_WINDOWS | {"swiglu_limit": 1.5},
    "cohere": COHERE | {"use_qk_norm": True},
    "cohere2": COHERE | BOTH_WINDOWS,
    "stablelm": {"use_qkv_bias": True},
    "starcoder2": WINDOW,
    "nemotron": {},
    "jais2": {},
}
_TOWERED = {
    "qwen2_vl": (MROPE, {"depth": 1, "embed_dim": 32, "hidden_size": 64, "num_heads": 2}),
    "qwen2_5_vl": (MROPE, QWEN_VISION | {"fullatt_block_indexes": [0]}),
    "gemma4": (GEMMA4_EXPERTS, TOWER | {"num_key_value_heads": 2, "head_dim": 16}),
    "llama4": (LLAMA4, TOWER | {"vision_output_dim": 32, "projector_input_dim": 32}),
    "mistral3": (around("mistral", **HEAD), TOWER | {"model_type": "pixtral", "head_dim": 16}),
    "llava": (around("llama"), CLIP),
    "llava_next": (around("mistral"), CLIP),
    "llava_next_video": (around("llama"), CLIP),
    "llava_onevision": (around("qwen2"), SIGLIP),
    "vipllava": (around("llama"), CLIP),
    "video_llava": (around("llama"), CLIP),
    "smolvlm": (around("llama"), TOWER),
    "idefics3": (around("llama"), TOWER),
    "internvl": (around("qwen2"), TOWER | {"image_size": [32, 32], "patch_size": [2, 2]}),
    "aya_vision": (around("cohere2", **COHERE, **BOTH_WINDOWS), SIGLIP),
}
_SHRUNK = "internlm3 iquestcoder mellum sarvam_mla exaone_moe phi4_multimodal gemma4_unified_text"
_SHRUNK_TOWERED = (
    "deepseek_vl deepseek_vl_hybrid exaone4_5 gemma4_unified glm46v glm4v glm4v_moe glm_ocr glmga "
    "got_ocr2 granite_docling hunyuan_vl hyperclovax_vision_v2 idefics2 lighton_ocr "
    "llava_onevision1_5 minicpm_ocr minicpmv4_6 minicpmv4_7 ovis2 ovis2_5 paddleocr_vl "
    "qwen2_5_omni_thinker qwen3_omni_moe_thinker video_llama_3"
)
_SHARED_WITH_OTHER_TESTS = (
    "llama mistral smollm3 qwen2 qwen3 qwen3-moe qwen3-vl qwen3-vl-moe qwen3.5 qwen3.5-text "
    "qwen3.5-moe gemma3-text gemma3 gpt2"
)

RUNNABLE = {MODELS[name].model_type: MODELS[name] for name in _SHARED_WITH_OTHER_TESTS.split()}
RUNNABLE |= {name: TinyModel(name, options) for name, options in _OPTIONS.items()}
RUNNABLE |= {name: TinyModel(name, *parts) for name, parts in _TOWERED.items()}
RUNNABLE |= {name: Shrunk(name) for name in _SHRUNK.split()}
RUNNABLE |= {name: Shrunk(name, vision=TOWER) for name in _SHRUNK_TOWERED.split()}

# `make test` takes these, and `make test-families` all.
MOST_USED = {"llama", "qwen2", "qwen3_moe", "qwen3_5_moe", "qwen3_next", "qwen2_5_vl", "gpt2"}
MOST_USED |= {"gemma2", "gemma3", "gemma4", "gemma4_text", "phi3", "mixtral", "mistral3", "gpt_oss"}
MOST_USED |= {"deepseek_v3", "glm4", "glm4_moe", "minimax_m2", "llama4", "olmo3", "cohere2"}
MOST_USED |= {"granitemoe", "llava", "nemotron"}

"""The model types that transformers has, and a tiny config for each."""

import copy
import functools
import itertools
import re

import transformers
from transformers.models.auto import modeling_auto

# A type is tried with the first of these that has it.
TASKS = {
    "IMAGE_TEXT_TO_TEXT": "AutoModelForImageTextToText",
    "SPEECH_SEQ_2_SEQ": "AutoModelForSpeechSeq2Seq",
    "SEQ_TO_SEQ_CAUSAL_LM": "AutoModelForSeq2SeqLM",
    "MASKED_LM": "AutoModelForMaskedLM",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "CTC": "AutoModelForCTC",
}
HIDDEN, HEADS, HEAD_DIM, VOCABULARY, FIRST_SPECIAL_TOKEN = 128, 4, 32, 320, 290

LAYERS = re.compile(r"(num_|n_)(hidden_|encoder_|decoder_)?layers?|(encoder|decoder)_layers|depth")
SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"hidden_size_per_layer_input|(kv|q|o)_lora_rank|index_head_dim|global_head_dim": 64,
    r"(out_|output_|text_|encoder_|decoder_|cross_attention_)?hidden_(size|dim)|d_model|n_embd|dim"
    r"|d_embed|(word_)?emb(ed|edding)?_(proj_)?(dim|size)|projection_dim|lru_width|model_dim"
    r"|attention_hidden_size|vision_output_dim|projector_(in|out)put_dim|output_dim": HIDDEN,
    r"(moe|expert|shared\w*)_(shared_expert_)?(intermediate|ffn_hidden)_size": 96,
    r"\w*intermediate_(size|dim)\w*|\w*ffn_(dim|hidden_size)|d_ff|d_inner|n_inner|dff|mlp_dim": 256,
    r"(num_|n_)(attention_|query_)?heads?|\w+coder_(num_)?attention_heads|swa_num_attention_heads"
    r"|linear_num_(value_)?heads|index_n_heads": HEADS,
    r"linear_num_key_heads|o_groups": 2,
    r"\w*head_dim|d_kv|d_head|kv_channels|mamba_d_head|mamba_headdim": HEAD_DIM,
    r"rotary_dim|(\w+_)?(d_state|state_size)|(mamba_)?chunk_size": 16,
    r"mamba_(n|num)_heads|n_mamba_heads|index_topk": 8,
    r"mamba_d_ssm": 2 * HIDDEN,
    r"(num|n|moe_num)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts|moe_top_k": 2,
    r"(mamba_)?n_groups?|topk_group|num_expert_group|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers|num_mtp_layers": 0,
}
# Some configs leave these unset, and their models need them.
UNSET = {
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "head_dim": HEAD_DIM,
    "pad_token_id": 0,
    "decoder_start_token_id": 0,
}
DERIVED = ("qk_head_dim", "per_layer_config", "transformers_version")

MIXTURE = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
HYBRID = {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1}
# What the rules above cannot guess, for the language model's config.
BY_TYPE = {
    "gemma4_text": MIXTURE | {"moe_intermediate_size": 96},
    "esm": {"vocab_size": VOCABULARY},
    "wav2vec2-bert": {"vocab_size": VOCABULARY},
    "wav2vec2-conformer": {"vocab_size": VOCABULARY},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
    "moonshine": {f"{side}_num_key_value_heads": HEADS for side in ("encoder", "decoder")},
    "mistral4": {"head_dim": 2 * HEAD_DIM},
    "mamba2": {"num_heads": 8},
    "jamba": HYBRID,
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": {"moe_layers": [1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "mllama_text_model": {"cross_attention_layers": [1]},
}


# Second models of types that come both with and without experts.
VARIANTS = {
    "gemma4+dense": {"enable_moe_block": False},
    "gemma4_text+dense": {"enable_moe_block": False},
    "granitemoehybrid+dense": {"num_local_experts": 0},
}


def type_of(model: str) -> str:
    return model.partition("+")[0]


def models_of(model_type: str) -> list[str]:
    return [model_type, *(model for model in VARIANTS if type_of(model) == model_type)]


@functools.cache
def model_types() -> dict[str, str]:
    """The name of each type's automatic class."""
    types: dict[str, str] = {}
    for task, auto_class in TASKS.items():
        for model_type in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES"):
            types.setdefault(model_type, auto_class)
    return dict(sorted(types.items()))


def layers_to_keep(config: dict, count: int) -> list[int]:
    """Two or more layers, among them one of each kind that the config lists."""
    lists = [v for k, v in config.items() if "type" in k and is_per_layer(v, count)]
    kinds = {}
    for layer in range(count):
        kinds.setdefault(str([values[layer] for values in lists]), layer)
    kept = list(kinds.values())[:4]
    return kept if len(kept) > 1 else [0, count - 1]


def is_per_layer(value, count: int) -> bool:
    return isinstance(value, list) and len(value) == count and count > 2


def smaller(key: str, value):
    if isinstance(value, list) and value and key.endswith("intermediate_size"):
        return [smaller(key, item) for item in value]
    if value is None:
        return UNSET.get(key)
    if type(value) is not int or value <= 0:
        return value
    for pattern, size in SIZES.items():
        if re.fullmatch(pattern, key):
            return min(size, value) if "vocab" in key else size
    return value


def shrink(config: dict, tokens: dict[int, int]) -> dict:
    small = {key: smaller(key, value) for key, value in config.items() if key not in DERIVED}
    for key, value in config.items():
        if isinstance(value, dict) and key.endswith(("config", "encoder", "decoder")):
            if key not in DERIVED:
                small[key] = shrink(value, tokens)
        elif re.search("token_(id|index)$", key) and value is not None:
            ids = value if isinstance(value, list) else [value]
            spare = itertools.count(FIRST_SPECIAL_TOKEN + len(tokens))
            ids = [i if i < FIRST_SPECIAL_TOKEN else tokens.setdefault(i, next(spare)) for i in ids]
            small[key] = ids if isinstance(value, list) else ids[0]
        elif re.search("(key_value|kv)_heads$", key):
            grouped = value is not None and value != config.get("num_attention_heads")
            small[key] = 2 if grouped else HEADS
    for key, count in config.items():
        if LAYERS.fullmatch(key) and type(count) is int and count > 2:
            kept = layers_to_keep(config, count)
            small[key] = len(kept)
            for other, values in small.items():
                if is_per_layer(values, count):
                    small[other] = [values[layer] for layer in kept]
    rope = small.get("rope_parameters")
    if isinstance(rope, dict) and re.search(
        "(vl|v|ocr|omni|qwen3_5)_", small.get("model_type", "")
    ):
        pairs = int(HEAD_DIM * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    return small | copy.deepcopy(BY_TYPE.get(config.get("model_type"), {}))


def tiny_config(model: str) -> transformers.PreTrainedConfig:
    config_class = transformers.CONFIG_MAPPING[type_of(model)]
    config = shrink(config_class().to_dict(), {})
    config.get("text_config", config).update(VARIANTS.get(model, {}))
    return config_class.from_dict(config)

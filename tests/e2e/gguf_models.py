"""A tiny model of every type that converts to GGUF, and llama.cpp's logits for a file."""

import functools
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from checkpoints import read_json, write_json
from runnable import LONGROPE, RUNNABLE, YARN, Shrunk
from tiny_models import DELTA_NET, MODELS, TinyModel, rope

IDS = np.random.default_rng(0).integers(280, size=72).tolist()  # later ids may stand for images
AS_SOURCE = ("--format", "gguf", "--ignore", "*")  # every tensor keeps the source's F32

# Types that bitpress runs and llama.cpp lacks.
LACKING = {"cwm", "helium", "mellum", "vaultgemma", "flex_olmo", "hyperclovax"}
LACKING |= {"hyperclovax_vision_v2"}

NO_WINDOW = {"sliding_window": None}
SQUARE_STATE = {"linear_key_head_dim": 16}
WIDE_KEYS = {"qk_nope_head_dim": 32}  # whole blocks for attn_k_b
OWN_KEYS = {"num_key_value_heads": 4}
FOUR_BLOCKS = {"num_hidden_layers": 4}
LLAMA4 = FOUR_BLOCKS | {"no_rope_layer_interval": 4}
LLAMA4 |= {"attention_chunk_size": 8192, "floor_scale": 8192}
MANY_BLOCKS = {"num_hidden_layers": 64, "hidden_size": 32, "intermediate_size": 32}
FULL = {"sliding_window": None, "layer_types": 2 * ["full_attention"]}
# Where a model of RUNNABLE has what llama.cpp ignores: a word of the refusal, and what converts.
REFUSED = {
    "mistral": ("window of 9", {"sliding_window": 256}),
    "ministral": ("window of 9", {"sliding_window": 256}),
    "smollm3": ("the rope in block 1", FOUR_BLOCKS | {"no_rope_layer_interval": 4}),
    "llama4": ("window of 32", LLAMA4),
    "llama4_text": ("window of 32", LLAMA4),
    "ernie4_5": ("bias has no place", {"use_bias": False}),
    "qwen2": ("window of 9", {"use_sliding_window": False}),
    "qwen3_next": ("linear_value_head_dim", SQUARE_STATE),
    "qwen3_5": ("linear_value_head_dim", SQUARE_STATE),
    "qwen3_5_text": ("linear_value_head_dim", SQUARE_STATE),
    "qwen3_5_moe": ("linear_value_head_dim", SQUARE_STATE),
    "gemma2": ("attention's scale", {"query_pre_attn_scalar": 32}),
    "gemma3": ("attention's scale", {"query_pre_attn_scalar": 32}),
    "gemma3_text": ("attention's scale", {"query_pre_attn_scalar": 32}),
    "deepseek_v2": ("topk_method", {"topk_method": "greedy"} | WIDE_KEYS),
    "dots1": ("num_key_value_heads", OWN_KEYS),
    "glm": ("head_dim", {"head_dim": 16}),
    "olmoe": ("num_key_value_heads", OWN_KEYS),
    "exaone4": ("window of 9", FULL),
    "exaone4_5": ("the rope in block 1", FULL),
    "idefics2": ("window of 4096", NO_WINDOW),
    "phi": ("norms of queries", {"qk_layernorm": False}),
    "gpt_oss": ("swiglu_limit", {"swiglu_limit": 7.0} | rope("yarn", **YARN)),
    "cohere": ("norms of queries", {"use_qk_norm": False}),
    "starcoder2": ("window of 9", NO_WINDOW),
    "jais2": ("num_key_value_heads", OWN_KEYS),
}


@dataclass(frozen=True)
class Changed(Shrunk):
    def config(self):
        config = super().config()
        for key, value in self.options.items():
            setattr(config.get_text_config(), key, value)
        return config


def changed(name: str, options: dict) -> TinyModel:
    model = (RUNNABLE | MODELS)[name]
    if isinstance(model, Shrunk):
        return Changed(model.model_type, options, model.vision)
    return replace(model, options=model.options | options)


CONVERTIBLE = {name: model for name, model in RUNNABLE.items() if name not in LACKING}
CONVERTIBLE |= {name: changed(name, options) for name, (_, options) in REFUSED.items()}
CONVERTIBLE |= {
    name: changed(name, WIDE_KEYS) for name in ("deepseek_v3", "youtu", "glm4_moe_lite")
}
# Options that take another way through the conversion.
CONVERTIBLE |= {name: MODELS[name] for name in ("llama-tied-biased", "llama-3-rope", "qwen2-yarn")}
CONVERTIBLE |= {
    "llama-published-rope": changed(
        "llama",
        rope(
            "llama3",
            factor=32.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=8192,
        ),
    ),
    "llama-linear-rope": changed("llama", rope("linear", factor=4.0)),
    "qwen3-yarn-gain": changed("qwen3", rope("yarn", **YARN, attention_factor=1.5)),
    "qwen3_5-long-heads": changed(  # wide enough for K-blocks, whose columns are reordered
        "qwen3_5_text",
        DELTA_NET | {f"linear_{part}_head_dim": 64 for part in ("key", "value")},
    ),
    # llama.cpp chooses LongRoPE's table by its context, which is never under 256 tokens.
    "phi3": changed("phi3", LONGROPE | {"original_max_position_embeddings": 256}),
    "phi3-long": changed("phi3", LONGROPE | {"original_max_position_embeddings": 32}),
    "olmo2-tied": changed("olmo2", {"tie_word_embeddings": True}),
    "olmo3-yarn": changed(
        "olmo3",
        {
            "rope_parameters": {
                "full_attention": rope("yarn", **YARN)["rope_parameters"],
                "sliding_attention": rope("default")["rope_parameters"],
            }
        },
    ),
    "stablelm-parallel": changed("stablelm", {"use_parallel_residual": True}),
    "cohere-64-blocks": changed("cohere", MANY_BLOCKS),
    "exaone4-64-blocks": changed("exaone4", MANY_BLOCKS | {"layer_types": None}),
}


def save(model: TinyModel, folder: Path) -> Path:
    """With one merge in its tokenizer, as llama.cpp takes none without."""
    tokenizer = read_json(model.save(folder) / "tokenizer.json")
    words = tokenizer["model"]["vocab"]
    words["th"] = words.pop("w0")
    tokenizer["model"]["merges"] = [["t", "h"]]
    write_json(folder / "tokenizer.json", tokenizer)
    return folder


@functools.cache
def _llama_logits(folder: Path) -> Path:
    prefix, program = llama_cpp.prefix(), folder / "llama_logits"
    source = Path(__file__).parents[1] / "tools" / "llama_logits.c"
    linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    subprocess.run(
        ["cc", source, "-o", program, f"-I{prefix}/include", *linking, "-lllama"], check=True
    )
    return program


@dataclass(frozen=True)
class Logits:
    """Each gives [tokens, vocabulary] for IDS."""

    binary: Path
    folder: Path

    def _run(self, program: Path, model: Path, *words) -> np.ndarray:
        file = self.folder / "logits.f32"
        command = [program, model, file, *words, *map(str, IDS)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-1500:]
        return np.fromfile(file, np.float32).reshape(len(IDS), -1)

    def ours(self, model: Path) -> np.ndarray:
        return self._run(self.binary.with_name("logits"), model, "whole")

    def llama_cpp(self, file: Path) -> np.ndarray:
        return self._run(_llama_logits(self.folder), file)


def rewrite(file: Path, to: Path, keys: dict | None = None, edit=lambda tensors: None) -> Path:
    """A copy by the `gguf` package. A key of None is dropped; `edit` gets the plain tensors."""
    reader, keys = gguf.GGUFReader(file), dict(keys or {})
    name = keys.pop("general.architecture", reader.fields["general.architecture"].contents())
    writer = gguf.GGUFWriter(to, name)
    for key, field in reader.fields.items():
        if key not in keys and not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for key, value in keys.items():
        if value is not None:
            kind = gguf.GGUFValueType
            writer.add_key_value(
                key, value, kind.UINT32 if type(value) is int else kind.get_type(value)
            )
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    edit(tensors)
    for name, data in tensors.items():
        array, raw_dtype = data if isinstance(data, tuple) else (data, None)
        writer.add_tensor(name, array, raw_dtype=raw_dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return to

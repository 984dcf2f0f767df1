"""transformers, with the auto-round package, loads our checkpoints and computes what we decode."""

import functools
import math
import shutil

import pytest
import synthetic
import torch
from checkpoints import write_json
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

CONTEXT = 512
WINDOWS = 5
LOGIT_TOKENS = 32
SCHEMES = {
    "w2": ("--bits", 2),
    "w3": ("--bits", 3),
    "w4": ("--bits", 4),
    "w8": ("--bits", 8),
    "w4-asym": ("--bits", 4, "--asym"),
}


def load(folder, dtype, auto_class=AutoModelForCausalLM):
    """The model in f32, having checked that the file and the architecture name the same tensors."""
    model, info = auto_class.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(info.values()), info
    return torch.nn.Module.float(model)  # transformers' own float() refuses quantized models.


def load_packed(folder, auto_class=AutoModelForCausalLM):
    # auto-round turns a request for f32 into f16, but its CPU layers run in f32 once widened.
    return load(folder, torch.float16, auto_class)


@torch.no_grad()
def assert_same_logits(packed_folder, plain_folder, tokens, auto_class=AutoModelForCausalLM):
    packed = load_packed(packed_folder, auto_class)
    assert any(hasattr(module, "qweight") for module in packed.modules())
    plain = load(plain_folder, torch.float32, auto_class)
    # The packed model's float tensors went through f16 on loading; give the plain ones the same.
    floats = packed.state_dict().keys()
    for name, parameter in plain.named_parameters():
        if name in floats:
            parameter.copy_(parameter.half())

    actual, expected = packed(tokens).logits, plain(tokens).logits
    assert (actual - expected).norm() < 1e-3 * (expected - expected.mean(-1, keepdim=True)).norm()


@torch.no_grad()
def perplexity(folder, windows):
    return math.exp(load_packed(folder)(windows, labels=windows).loss.item())


@pytest.fixture(scope="module")
def quantize(online_bitpress, hub_model, tmp_path_factory):
    """Quantizes the real model, once for each set of flags."""
    parent = tmp_path_factory.mktemp("real")

    @functools.cache
    def quantize(method, *flags):
        out = parent / "_".join(map(str, [method, *flags]))
        online_bitpress.quantize(hub_model, out, "--method", method, *flags)
        return out

    yield quantize
    shutil.rmtree(parent)


def tokenize(folder, text):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids


@pytest.mark.parametrize("flags", SCHEMES.values(), ids=SCHEMES)
def test_real_models_load_and_agree_with_dequantize(bitpress, quantize, out, flags):
    packed = quantize("search", *flags)
    bitpress.dequantize(packed, out, "--dtype", "f32")
    tokens = tokenize(packed, "A checkpoint is worth only as much as the runtime that loads it.")
    assert_same_logits(packed, out, tokens)


@pytest.mark.parametrize("bits", [3, 4])
def test_search_has_a_lower_perplexity_than_rtn(quantize, shared, bits):
    rtn, search = (quantize(method, "--bits", bits) for method in ("rtn", "search"))
    text = (shared / "text" / "wikitext2-test.txt").read_text(encoding="utf-8")[:20_000]
    windows = tokenize(rtn, text)[0, : WINDOWS * CONTEXT].reshape(WINDOWS, CONTEXT)

    perplexities = {"rtn": perplexity(rtn, windows), "search": perplexity(search, windows)}
    print(perplexities)
    assert perplexities["search"] < perplexities["rtn"]
    if bits == 4:  # Both models score under 70 in float; a wrong layout scores thousands.
        assert perplexities["rtn"] < 100


class TestSyntheticModels:
    @pytest.fixture
    def check(self, bitpress, tmp_path, out):
        def check(model, *flags, auto_class=AutoModelForCausalLM):
            source = synthetic.write_checkpoint(tmp_path / "source", model)
            bitpress.quantize(source, tmp_path / "packed", *flags)
            bitpress.dequantize(tmp_path / "packed", out, "--dtype", "f32")
            tokens = torch.arange(LOGIT_TOKENS)[None]
            assert_same_logits(tmp_path / "packed", out, tokens, auto_class)

        return check

    def test_shards_and_ignored_layers(self, check):
        check(synthetic.llama(layers=12), "--ignore", "layers.1", "--max-shard-size", "500KB")

    @pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
    def test_a_packed_head(self, check, tied):
        check(synthetic.llama(tied=tied), "--include", "lm_head")

    def test_layers_that_32_does_not_divide(self, check):
        check(synthetic.llama(intermediate=200))

    def test_mixed_schemes(self, check, tmp_path):
        recipe = {"quant_method": "auto-round", "bits": 4, "group_size": 128, "sym": True}
        recipe["iters"] = 0
        recipe["extra_config"] = {
            "model.layers.0.mlp.down_proj": {"bits": 2, "group_size": 32},
            "model.layers.1.mlp.down_proj": {"bits": 8},
        }
        check(synthetic.llama(), "--recipe", write_json(tmp_path / "recipe.json", recipe))

    def test_qwen_with_the_defaults(self, check):
        check(synthetic.qwen3_5(), auto_class=AutoModelForImageTextToText)

    def test_qwen_with_the_model_free_recipe(self, check, shared):
        recipe = shared / "manifests" / "autoround-model-free-w4.json"
        check(synthetic.qwen3_5(), "--recipe", recipe, auto_class=AutoModelForImageTextToText)


@torch.no_grad()
def test_t5_runs_as_well_as_loads(bitpress, tmp_path, out):
    from transformers import AutoModelForSeq2SeqLM, T5Config

    config = T5Config(vocab_size=64, d_model=128, d_kv=32, d_ff=128, num_layers=1, num_heads=4)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path / "t5")
    bitpress.quantize(tmp_path / "t5", out, "--bits", 8)
    ids = torch.arange(8)[None]
    logits = [
        AutoModelForSeq2SeqLM.from_pretrained(folder, device_map="cpu")(
            ids, decoder_input_ids=ids
        ).logits
        for folder in (tmp_path / "t5", out)
    ]
    assert (logits[0] - logits[1]).norm() < 0.05 * logits[0].norm()

"""A claim says what it rests on, and manifests hold under the names that servers use."""

import re

import pytest
import synthetic
from checkpoints import read_json, read_tensors, write_json

import families


def by_name(result):
    return {runtime["name"]: runtime for runtime in result["runtimes"]}


def test_a_claim_tells_a_test_from_a_reading(bitpress, llama, out):
    text = bitpress.run("quantize", llama, "-o", out).stdout
    assert re.search("Loads in transformers .*; tested", text)
    assert re.search("Loads in vLLM .*; by its source", text)
    assert [r["basis"] for r in bitpress.json("inspect", out)["runtimes"]] == ["tested", "source"]


@pytest.mark.parametrize("format_name", ["auto-round", "gptq", "compressed-tensors"])
def test_an_unknown_family_is_compressed_and_not_checked(bitpress, tmp_path, out, format_name):
    model = families.with_shapes(synthetic.llama(), {}, model_type="unheard_of")
    source = synthetic.write_checkpoint(tmp_path / "source", model)
    summary = bitpress.quantize(source, out, "--format", format_name)
    assert summary["compressed_tensors"] == 14
    assert [(r["loads"], r["basis"]) for r in summary["runtimes"]] == [(False, "not checked")] * 2
    text = bitpress.run("inspect", out).stdout
    assert text.count("not checked") == 2 and "Loads in" not in text


@pytest.mark.parametrize(
    "module",
    [
        "model.layers.2.eh_proj",
        "model.layers.0.altup.modality_router",
        "model.layers.0.self_attn.indexer.weights_proj",
        "model.embed_tokens_extend.image_embed.img_processor.encoder.layers.0.mlp.fc1",
    ],
)
def test_what_a_runtime_needs_in_float_stays(bitpress, tmp_path, out, module):
    model = families.with_shapes(synthetic.llama(), {f"{module}.weight": (128, 128)})
    bitpress.quantize(synthetic.write_checkpoint(tmp_path / "source", model), out)
    assert f"{module}.weight" in read_tensors(out)


@pytest.mark.parametrize(("first", "second"), [("wq_a", "wkv"), ("f_a_proj", "b_proj")])
def test_layers_that_vllm_fuses_stay_together(bitpress, tmp_path, out, first, second):
    shapes = {f"model.layers.0.attn.{leaf}.weight": (128, 128) for leaf in (first, second)}
    model = families.with_shapes(synthetic.llama(), shapes)
    bitpress.quantize(
        synthetic.write_checkpoint(tmp_path / "source", model), out, "--ignore", first
    )
    assert shapes.keys() <= read_tensors(out).keys()


def test_a_packed_embedding_is_not_said_to_load(bitpress, llama, out):
    import torch
    from torch_checkpoints import load_tensors, save_shards

    bitpress.quantize(llama, out, "--format", "compressed-tensors", "--include", "lm_head")
    tensors = load_tensors(out)
    del tensors["model.embed_tokens.weight"]
    for name in [name for name in tensors if name.startswith("lm_head.")]:
        tensors[name.replace("lm_head", "model.embed_tokens")] = torch.clone(tensors[name])
    save_shards(out, tensors)
    config = read_json(out / "config.json")
    config["quantization_config"]["config_groups"]["group_0"]["targets"].append("Embedding")
    write_json(out / "config.json", config)
    assert not by_name(bitpress.json("inspect", out))["transformers"]["loads"]


class TestMixedWidths:
    @pytest.fixture
    def manifest(self, bitpress, tmp_path, out):
        def manifest(format_name, model_type):
            model = families.with_shapes(synthetic.llama(), {}, model_type=model_type)
            source = synthetic.write_checkpoint(tmp_path / "source", model)
            wider = {"layers.0.self_attn": {"bits": 8}}
            recipe = {"quant_method": "auto-round", "iters": 0, "extra_config": wider}
            path = write_json(tmp_path / "recipe.json", recipe)
            bitpress.quantize(source, out, "--format", format_name, "--recipe", path)
            return read_json(out / "config.json")["quantization_config"]

        return manifest

    def test_compressed_tensors_names_the_fused_module_for_sglang(self, manifest):
        group = manifest("compressed-tensors", "llama")["config_groups"]["group_1"]
        assert group["weights"]["num_bits"] == 8
        assert "model.layers.0.self_attn.qkv_proj" in group["targets"]

    def test_gptq_rules_match_vllms_names(self, manifest):
        rules = [key[2:] for key in manifest("gptq", "qwen2_5_vl")["dynamic"]]
        for layer, is_wider in ((0, True), (1, False)):
            name = f"language_model.model.layers.{layer}.self_attn.qkv_proj"
            assert any(re.match(rule, name) for rule in rules) == is_wider

"""ModelOpt's checkpoints as sources. The compressed-tensors package's converter is the judge."""

import pytest
import torch
from checkpoints import read_json, write_json
from compressed_tensors.entrypoints.convert import convert_checkpoint
from compressed_tensors.entrypoints.convert.converters.modelopt import ModelOptConverter
from small_float_models import compress_with_the_package
from torch_checkpoints import load_tensors, save_shards, unequal

ALGORITHMS = {"NVFP4": "NVFP4", "W4A16_NVFP4": "NVFP4A16", "FP8": "FP8", "MXFP8": "MXFP8"}
INVERTED = {"weight_global_scale": "weight_scale_2", "input_global_scale": "input_scale"}


def modelopt_tensors(source, folder, algorithm):
    tensors = {}
    compress_with_the_package(source, folder, ALGORITHMS[algorithm], torch.bfloat16)
    for name, tensor in load_tensors(folder).items():
        module, leaf = name.removesuffix("_packed").rsplit(".", 1)
        if leaf in INVERTED:
            leaf, tensor = INVERTED[leaf], 1 / tensor
        tensors[f"{module}.{leaf}"] = tensor.float()[0] if tensor.numel() == 1 else tensor
    return tensors


def save(folder, tensors, settings, in_config):
    config = read_json(folder / "config.json")
    del config["quantization_config"]
    if in_config:
        manifest = settings | {
            "quant_method": "modelopt",
            "ignore": ["lm_head", "model.embed_tokens", "*norm"],
        }
        config["quantization_config"] = manifest
    else:
        manifest = {"quantization": settings | {"exclude_modules": ["lm_*", "*embed*", "*norm"]}}
        write_json(folder / "hf_quant_config.json", {"producer": {"name": "modelopt"}} | manifest)
    write_json(folder / "config.json", config)
    return save_shards(folder, tensors)


@pytest.fixture
def source(bitpress, tiny_model, tmp_path):
    bitpress.dequantize(tiny_model("llama"), tmp_path / "source", "--dtype", "bf16")
    return tmp_path / "source"


@pytest.fixture
def check(bitpress, decode, source, tmp_path, out):
    def check(model):
        theirs = tmp_path / "theirs"
        convert_checkpoint(model, theirs, ModelOptConverter.from_pretrained(str(model)))
        assert not unequal(decode(model), decode(theirs))
        assert bitpress.json("inspect", model)["format"] == "modelopt"
        bitpress.run("verify", model, "--against", source)
        bitpress.run("convert", model, "-o", out, "--format", "compressed-tensors")
        assert not (out / "hf_quant_config.json").exists()
        text = write_json(tmp_path / "ids.jsonl", {"input_ids": list(range(256))})
        judge = ("--against", source, "--text", text, "--context", 64)
        losses = [row["kl_mean"] for row in bitpress.json("eval", model, out, theirs, *judge)]
        assert losses[0] == losses[1] == losses[2] > 0

    return check


@pytest.mark.parametrize("in_config", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_is_read_run_and_converted(check, source, tmp_path, algorithm, in_config):
    tensors = modelopt_tensors(source, folder := tmp_path / "modelopt", algorithm)
    check(save(folder, tensors, {"quant_algo": algorithm}, in_config))


def test_a_mix_is_read(check, source, tmp_path):
    folder, tensors, layers = tmp_path / "modelopt", {}, {}
    for algorithm, part in (("FP8", ".self_attn."), ("NVFP4", ".mlp.")):
        for name, tensor in modelopt_tensors(source, folder, algorithm).items():
            if part in name:
                layers[name.rsplit(".", 1)[0]] = {"quant_algo": algorithm}
            if part in name or "_proj" not in name:
                tensors[name] = tensor
    check(
        save(folder, tensors, {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}, False)
    )


def test_another_algorithm_is_refused_by_name(bitpress, source, tmp_path, out):
    tensors = modelopt_tensors(source, folder := tmp_path / "modelopt", "NVFP4")
    message = bitpress.refusal(save(folder, tensors, {"quant_algo": "W4A8_AWQ"}, False), out)
    assert "hf_quant_config.json" in message and "W4A8_AWQ" in message

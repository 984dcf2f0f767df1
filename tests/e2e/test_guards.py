"""Mistakes that would cost a user files, or leave a checkpoint that means something else."""

import pytest
import synthetic
from checkpoints import digests, manifest, packed_modules, read_json, read_tensors, write_json
from command_line import WRONG_USAGE, partial_of

RECIPE = {"quant_method": "auto-round", "bits": 4, "iters": 0}


def test_the_folder_of_a_linked_file_is_not_replaced(bitpress, llama, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.safetensors").symlink_to(llama / "model.safetensors")
    message = bitpress.error(
        "quantize", snapshot / "model.safetensors", "-o", snapshot, "--overwrite"
    )
    assert "source" in message
    assert (snapshot / "model.safetensors").is_symlink()


def test_someone_elses_partial_folder_is_left_alone(bitpress, llama, out):
    partial_of(out).mkdir()
    (partial_of(out) / "thesis.txt").write_text("years of work")
    before = digests(partial_of(out))
    assert "thesis.txt" in bitpress.error("quantize", llama, "-o", out)
    assert digests(partial_of(out)) == before


def test_an_empty_value_is_not_an_absent_flag(bitpress, quantized):
    assert "empty" in bitpress.error("verify", quantized, "--against", "", status=WRONG_USAGE)


def test_a_recipes_other_keys_are_obeyed_or_named_but_never_passed_on(
    bitpress, llama, tmp_path, out
):
    recipe = RECIPE | {"modules_to_not_convert": ["down_proj"], "colour": "red", "lr": 0.1}
    summary = bitpress.quantize(llama, out, "--recipe", write_json(tmp_path / "r.json", recipe))
    assert not any("down_proj" in module for module in packed_modules(read_tensors(out)))
    assert any("colour" in warning for warning in summary["warnings"])
    assert manifest(out).keys() & recipe.keys() == {*RECIPE, "lr"}


@pytest.mark.parametrize("extra", [{"symmetric": False}, {"rotation_config": {"block_size": 32}}])
def test_a_recipe_that_would_be_misread_is_refused(bitpress, llama, tmp_path, out, extra):
    recipe = write_json(tmp_path / "r.json", RECIPE | extra)
    assert next(iter(extra)) in bitpress.refusal(llama, out, "--recipe", recipe)


def test_a_recipe_without_a_group_size_gets_one_that_fits(bitpress, tmp_path, out):
    source = synthetic.write_checkpoint(tmp_path / "source", synthetic.llama(intermediate=192))
    bitpress.quantize(source, out, "--recipe", write_json(tmp_path / "r.json", RECIPE))
    assert manifest(out)["group_size"] == 64


def test_verify_sees_a_wrong_packing_and_missing_blocks(bitpress, quantized):
    config = read_json(quantized / "config.json")
    write_json(quantized / "config.json", config | {"num_hidden_layers": 4})
    assert "2 blocks" in bitpress.error("verify", quantized)
    config["quantization_config"]["packing_format"] = "auto_round"
    write_json(quantized / "config.json", config)
    assert "zero points" in bitpress.error("verify", quantized)

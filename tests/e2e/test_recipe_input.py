"""Recipes and configs as other programs hand them over: Python's JSON, pipes, nulls, long lists."""

import json
import re
import resource

import pytest
import synthetic
from checkpoints import digests, read_json, write_json

AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "iters": 0}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}


def compressed_tensors(ignore=(), **weights):
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32} | weights
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


def groupwise(**entry):
    tensors = {"model.layers.0.mlp.up_proj.weight": entry}
    return {"format": "cs6013-groupwise-int-v1", "tensors": tensors}


def add_to_config(folder, field):
    text = (folder / "config.json").read_text().replace("{", "{" + field + ",", 1)
    (folder / "config.json").write_text(text)
    return text


@pytest.mark.parametrize(
    "value", ["[0.0, Infinity]", '[NaN, "NaN", 1, -Infinity, "\\"", 1e999, -2.5E+400]', str(7**40)]
)
def test_a_configs_python_numbers_are_written_back(bitpress, llama, tmp_path, out, value):
    text = add_to_config(llama, f'"time_step_limit": {value}')
    bitpress.quantize(llama, out)
    written = re.sub(r"\s", "", (out / "config.json").read_text())
    assert f'"time_step_limit":{value.replace(" ", "")},' in written
    assert bitpress.json("verify", out, "--against", llama)["ok"]

    bitpress.quantize(llama, tmp_path / "same-config", "--format", "groupwise-int")
    assert (tmp_path / "same-config" / "config.json").read_text() == text


@pytest.mark.parametrize("word", ["Infinite", "nan", "NaNs", "1e999e9"])
def test_other_bare_words_are_still_refused(bitpress, llama, out, word):
    add_to_config(llama, f'"a": NaN, "b": {word}')
    assert "config.json: not valid JSON" in bitpress.refusal(llama, out)


def test_a_recipe_may_hold_python_numbers(bitpress, llama, tmp_path, out):
    recipe = compressed_tensors() | {"global_compression_ratio": float("nan")}
    summary = bitpress.quantize(llama, out, "--recipe", write_json(tmp_path / "r.json", recipe))
    assert summary["warnings"] == []


@pytest.mark.parametrize(
    ("command", "flag", "content"),
    [
        ("quantize", "--recipe", AUTO_ROUND | {"bits": 3}),
        ("quantize", "--layer-config", {"down_proj": {"bits": 8}}),
        ("sparsify", "--recipe", {"Z": 2, "L": 6}),
    ],
)
def test_settings_come_through_a_pipe(bitpress, llama, tmp_path, out, command, flag, content):
    file = write_json(tmp_path / "r.json", content)
    bitpress.run(command, llama, "-o", tmp_path / "filed", flag, file)
    bitpress.run(
        command, llama, "-o", out, flag, "/dev/stdin", input=" " * 10**5 + file.read_text()
    )
    assert digests(out)["model.safetensors"] == digests(tmp_path / "filed")["model.safetensors"]


@pytest.mark.parametrize(
    ("recipe", "named"),
    [
        (compressed_tensors(num_bits=None), '"num_bits" is null'),
        (compressed_tensors(group_size=None), '"group_size" is null'),
        (compressed_tensors(num_bits=10**9), '"num_bits": cannot use'),
        (compressed_tensors(num_bits=float("inf")), '"num_bits" is Infinity'),
        (AUTO_ROUND | {"bits": None}, '"bits" is null'),
        (AUTO_ROUND | {"extra_config": {"o_proj": {"bits": None}}}, '"o_proj": "bits" is null'),
        (AUTO_ROUND | {"extra_config": {"o_proj": {"bits": 10**9}}}, '"bits": cannot use'),
        (GPTQ | {"group_size": None}, '"group_size" is null'),
        (GPTQ | {"group_size": 10**9}, '"group_size": cannot use'),
        (GPTQ | {"dynamic": {"+:.*o_proj": {"bits": 44}}}, '"bits": cannot use'),
        ({"quant_method": "awq", "bits": None}, '"bits" is null'),
        (groupwise(bits=None), '"bits" is null'),
    ],
)
def test_null_or_absurd_sizes_are_refused_by_name(bitpress, llama, tmp_path, out, recipe, named):
    message = bitpress.refusal(llama, out, "--recipe", write_json(tmp_path / "r.json", recipe))
    assert "r.json" in message and named in message


def test_a_group_size_that_is_not_used_may_be_null(bitpress, llama, tmp_path, out):
    recipe = compressed_tensors(strategy="channel", group_size=None, actorder=None)
    bitpress.quantize(llama, out, "--recipe", write_json(tmp_path / "r.json", recipe))
    (group,) = read_json(out / "config.json")["quantization_config"]["config_groups"].values()
    assert group["weights"]["strategy"] == "channel"


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    """A model of some 15,360 layers, and all of them but the last block's."""
    model = synthetic.many_experts(15_450)
    folder = synthetic.write_checkpoint(tmp_path_factory.mktemp("experts"), model, sparse=True)
    return folder, [name.removesuffix(".weight") for name in model.tensors if "s.49.m" not in name]


def in_float(keys):
    return {key: {"bits": 16} for key in keys}


def short(names):
    return [name.removeprefix("model.") for name in names]


LONG_RECIPES = {
    "short names": lambda names: AUTO_ROUND | {"extra_config": in_float(short(names))},
    "not converted": lambda names: AUTO_ROUND | {"modules_to_not_convert": short(names)},
    "expressions": lambda names: (
        AUTO_ROUND | {"extra_config": in_float(f".*{re.escape(name)}$" for name in short(names))}
    ),
    "gptq": lambda names: GPTQ | {"dynamic": {f"-:.*{name}$": {} for name in short(names)}},
    "compressed-tensors": lambda names: compressed_tensors(
        ["re:" + re.escape(name).replace("mlp", ".*") for name in names]
    ),
    "layer config": lambda names: in_float(short(names)),
}


@pytest.mark.parametrize("kind", LONG_RECIPES)
def test_a_pattern_for_each_layer_is_not_tried_on_every_layer(
    bitpress, experts, tmp_path, out, kind
):
    def plan(flag, content, seconds):
        def limit():
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

        file = write_json(tmp_path / "r.json", content)
        words = ("quantize", folder, "-o", out, flag, file, "--group-size", 32, "--dry-run")
        done = bitpress.run(*words, "--format", "auto-round", "--json", preexec_fn=limit)
        return json.loads(done.stdout)["tensor_bytes"]

    folder, names = experts
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    exact = plan("--recipe", AUTO_ROUND | {"extra_config": in_float(names)}, 600)
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    flag = "--layer-config" if kind == "layer config" else "--recipe"
    assert plan(flag, LONG_RECIPES[kind](names), 2 + round(5 * spent)) == exact

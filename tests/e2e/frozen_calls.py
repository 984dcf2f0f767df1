"""Command lines that use all that 0.2.0 offered, and what that release made of each.

Run as a script, with bench/ on PYTHONPATH, it adds what tests/frozen/interface lacks.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import shutil
import tempfile
import typing
from pathlib import Path

import pytest
from checkpoints import read_json
from frozen_files import FROZEN, add_missing, lay_out, release, sha256, tensors_under

INTERFACE = FROZEN / "interface"
RUN = "--threads 1 --memory 1GiB --device cpu"
WRITE = f"--overwrite --max-shard-size 6kB {RUN}"
DATA = "--calibration ids.jsonl --samples 2 --context 8"
PART = "--component transformer"

# The command, a folder of frozen_files.lay_out(), and flags that are Python's keywords too.
CALLS = [
    "quantize small",
    f"quantize small {WRITE}",
    "quantize small --dry-run",
    "quantize small --format gptq --bits 3 --group-size -1 --asym --method rtn",
    "quantize small --ignore self_attn --ignore re:.*down.* --include lm_head",
    "quantize small --ignore mlp.*_proj",
    "quantize small --recipe gptq-v2/quantize_config.json",
    'quantize small --layer-config {"down_proj":{"bits":8}}',
    "quantize small --avg-bits 6 --options W2G32,W4G32 --options W8G32 --dry-run",
    "quantize small --size 16kB",
    f"quantize small --avg-bits 4 --method gptq {DATA}",
    *(
        f"quantize square --scheme {scheme}"
        for scheme in ("W2A16G64", "W3G32", "w4a16_asym", "W8G-1-asym", "W8A8", "FP8_BLOCK")
    ),
    f"quantize small --scheme FP8_DYNAMIC --kv-cache fp8 {DATA}",
    f"quantize small --method signround {DATA} --iters 3 --batch 1 --lr 0.25 --seed 5",
    f"quantize small --method best {DATA} --iters 2",
    "quantize small --method gptq --samples 2 --context 8",
    f"quantize pipeline --format fp8-perrow {PART} --quantize-adaln",
    "quantize small --format groupwise-int",
    "sparsify small",
    f"sparsify small {WRITE}",
    "sparsify small --dry-run",
    "sparsify small --pattern 4:6 --method random --seed 5 --skip-slide --ignore mlp",
    "sparsify small --pattern 2:4 --scheme FP8_DYNAMIC --compress",
    "sparsify small --bitnet",
    "sparsify pruned --skip-prune",
    "sparsify small --recipe slid-fp8/slidesparse_config.json",
    f"sparsify small --method wanda {DATA}",
    f"sparsify small --method sparsegpt {DATA}",
    f"sparsify small --method best {DATA} --iters 2 --batch 1",
    f"sparsify pipeline {PART}",
    f"dequantize gptq {WRITE}",
    "dequantize gptq --dry-run",
    *(f"dequantize gptq --dtype {dtype}" for dtype in ("bf16", "f16", "f32", "float32")),
    f"dequantize fp8-perrow-pipeline {PART}",
    f"convert auto-round-2 --format gptq {WRITE}",
    "convert auto-round-2 --format compressed_tensors --dry-run",
    f"convert fp8-perrow-pipeline --format fp8-perrow {PART}",
    f"inspect auto-round-asym {RUN}",
    "inspect small/model.safetensors",
    f"inspect pipeline {PART}",
    f"verify slid {RUN}",
    "verify gptq --against source",
    f"verify fp8-perrow-pipeline --against pipeline {PART}",
    f"eval source --context 4 --max-tokens 4 --seed 1 {RUN}",
    "eval gptq --against source --text ids.jsonl --context 4 --max-tokens 16 --report out.html",
    *(
        f"eval {name} --against source --text ids.jsonl --context 8"
        for name in ("w8a8", "fp8-dynamic", "kv-cache", "slid", "sparse-compressed")
    ),
    "eval text-pipeline --component text_encoder --text ids.jsonl --context 8",
    f"generate gptq --prompt abc --max-tokens 4 {RUN}",
    "generate source --prompt abc --max-tokens 8 --temperature 0.9 --seed 5",
    "generate text-pipeline --component text_encoder --prompt abc --max-tokens 2",
]
# Whole command lines, in AutoRound's spelling or another that Python does not have.
SPELLINGS = [
    "quantize --model small --output_dir out --model_free --iters 0 --format auto_round",
    "quantize --model_name small --output-dir=out --disable_opt_rtn --format auto_gptq",
    "quantize --model-name small --output out --model-free --format auto_round:auto_gptq",
    "quantize small -o out --disable-opt-rtn --format=llm_compressor --group_size=-1",
    "quantize small -o out --iters 0 --nsamples 8 --ignore_layers own_pro,o_proj",
    "quantize small -o out --fp_layers self_attn --layer_config {mlp:{bits:8}}",
    "quantize small -o out --fp-layers o_proj --ignore-layers down.*j --max_shard_size 4KiB",
    "quantize small -o out --nsamples 2 --seqlen 8 --batch_size 1 --iters 2",
    "quantize small -o out --method best --samples 2 --context 8 --batch-size 1 --iters 2",
    "quantize small -o out --avg_bits=5 --dry_run",
    "quantize experts -o out --scheme W4A16_MIXED",
    "sparsify --model small --output_dir out --skip_slide --method best --nsamples 2 --seqlen 8 "
    "--batch_size 1 --iters 1",
    "sparsify small --output out",
    "dequantize --model gptq --output out",
    "convert --model_name auto-round-2 --output out --format auto_gptq",
    "inspect --model gptq",
    "verify --model gptq",
    "eval --model source --seqlen 4 --max_tokens 8",
    "generate --model source --prompt=ab --max_tokens 2",
]
WRITERS = ("quantize", "sparsify", "dequantize", "convert")
# The results that follow from the request. Wording, timing and a method's choices may change.
STEADY = (
    *("command", "source", "output", "format", "method", "dry_run", "source_bytes"),
    *("compressed_tensors", "copied_tensors", "tensor_bytes", "bits_per_weight", "model_type"),
    *("component", "shards", "parameters", "tensors_checked", "relative_error", "text", "report"),
    *("comparable", "tokens", "windows", "context", "perplexity", "reference_perplexity"),
    *("kl_mean", "prompt_ids", "token_ids", "ended"),
)
MANIFESTS = ("quantization_config.json", "quantize_config.json", "slidesparse_config.json")


def words_of(line):
    words = line.split()
    return words + ["-o", "out"] * (line in CALLS and words[0] in WRITERS)


def prepare(folder, line):
    """Clears away the last call's output, and leaves an old checkpoint for --overwrite."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out.html").unlink(missing_ok=True)
    if "--overwrite" in line:
        shutil.copytree(folder / "w8a8", folder / "out")


def facts_of(result, folder):
    """What a caller may rely on, of a result and of the files that came with it."""
    facts = {key: result[key] for key in STEADY if result.get(key) is not None}
    out = folder / "out"
    facts["written"] = [path.name for path in (out, folder / "out.html") if path.exists()]
    if budget := result.get("budget"):  # a better method may choose another mix
        kept = {key: facts[key] for key in ("format", "method", "dry_run", "written")}
        return kept | {"measured": budget["measured"], "options": budget["options"]}
    if out.exists():
        facts["layout"] = sha256(str([(name, t.dtype, t.shape) for name, t in tensors_under(out)]))
        facts["weight_files"] = len(list(out.rglob("*.safetensors")))
    for file in (path for name in MANIFESTS for path in out.rglob(name)):
        manifest = read_json(file)
        for key, value in (manifest | manifest.get("extra", {})).items():
            if not isinstance(value, dict | list):
                facts[f"manifest.{key}"] = value
    return facts


def assert_as_released(line, facts):
    expected = read_json(INTERFACE / "calls.json")[line]
    for key, value in expected.items():
        # A rounded activation may fall the other way on another instruction set.
        slack = 0.05 if key == "kl_mean" else 1e-4
        near = pytest.approx(value, rel=slack, abs=1e-7) if isinstance(value, float) else value
        assert facts.get(key) == near, (line, key)


def run(bitpress, folder, line):
    """The call's JSON, and its facts."""
    prepare(folder, line)
    result = json.loads(bitpress.run(*words_of(line), "--json", cwd=folder).stdout)
    return result, facts_of(result, folder)


def keys_of(value, place=""):
    """Each key's place, with the type of its value."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else (("[]", v) for v in value):
            yield from keys_of(inner, f"{place}.{key}")
    yield f"{place}: {type(value).__name__}"


def lines_of(command, lines=CALLS + SPELLINGS):
    return [line for line in lines if line.split()[0] == command]


def python_names(name):
    """A function's keywords, or a class's attributes."""
    found = pkgutil.resolve_name(f"bitpress.{name}")
    if dataclasses.is_dataclass(found):
        return [field.name for field in dataclasses.fields(found)]
    if inspect.isclass(found):
        return list(found.__annotations__) if typing.is_typeddict(found) else []
    parameters = dict(inspect.signature(found).parameters)
    shared = parameters.pop("shared", None)
    return [*parameters, *(typing.get_args(shared.annotation)[0].__annotations__ if shared else ())]


def freeze(program, folder):
    import bitpress

    def flags(command):
        rows = re.findall(r"^  (-\S+)", program.run(command, "--help").stdout, re.MULTILINE)
        return [flag for row in rows for flag in row.split(",")]

    def keys(command):
        return sorted(
            {k for line in lines_of(command) for k in keys_of(run(program, folder, line)[0])}
        )

    commands = list(dict.fromkeys(line.split()[0] for line in CALLS))
    add_missing(INTERFACE / "calls.json", CALLS + SPELLINGS, lambda x: run(program, folder, x)[1])
    add_missing(INTERFACE / "flags.json", [*commands, "devices"], flags)
    add_missing(INTERFACE / "keys.json", commands, keys)
    classes = [
        f"{module}.{name}"
        for module in ("results", "options")
        for name, found in vars(getattr(bitpress, module)).items()
        if inspect.isclass(found) and found.__module__ == f"bitpress.{module}"
    ]
    add_missing(
        INTERFACE / "python.json", [*bitpress.__all__, *classes, "torch.load"], python_names
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(release(), lay_out(Path(scratch)))

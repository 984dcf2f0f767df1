"""Python programs that were written for 0.2.0 still work."""

import contextlib
import dataclasses
import functools
import json
import pkgutil
import socket
from pathlib import Path

import bitpress as package
import pytest
import torch
import transformers
from bitpress.torch import load
from checkpoints import read_json
from frozen_calls import CALLS, INTERFACE, WRITERS, assert_as_released, facts_of, lines_of, prepare
from frozen_calls import python_names as names_of

NAMES = read_json(INTERFACE / "python.json")
COMMANDS = list(read_json(INTERFACE / "keys.json"))

pytestmark = pytest.mark.filterwarnings("ignore::bitpress.BitpressWarning")


def function_name(command):
    return "evaluate" if command == "eval" else command


def keywords_of(line):
    """Numbers and objects are passed as such, and a repeated flag as a list."""
    head, *flags = line.split(" --")
    command, model = head.split()
    keywords = {"model": model, "quiet": True} | ({"output": "out"} if command in WRITERS else {})
    for flag in flags:
        name, _, value = flag.partition(" ")
        name = name.replace("-", "_")
        with contextlib.suppress(ValueError):
            value = json.loads(value or "true")
        keywords[name] = [keywords[name], value] if name in keywords else value
    return keywords


def call(folder, line, **more):
    prepare(folder, line)
    with contextlib.chdir(folder):
        return getattr(package, function_name(line.split()[0]))(**keywords_of(line) | more)


@pytest.fixture(scope="module")
def outcome(frozen):
    @functools.cache
    def outcome(line):
        result = call(frozen, line)
        return result, facts_of(dataclasses.asdict(result), frozen)

    return outcome


@pytest.mark.parametrize("name", NAMES)
def test_a_name_keeps_its_keywords_or_attributes(name):
    assert set(NAMES[name]) <= set(names_of(name))


@pytest.mark.parametrize("line", CALLS)
def test_a_call_does_what_it_did(outcome, line):
    assert_as_released(line, outcome(line)[1])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_keyword_is_tried(command):
    tried = {keyword for line in lines_of(command, CALLS) for keyword in keywords_of(line)}
    assert set(NAMES[function_name(command)]) - {"on_progress", "stream", "ray"} <= tried


def records_in(value):
    if dataclasses.is_dataclass(value):
        yield value
        value = list(vars(value).values())
    for item in value if isinstance(value, list) else ():
        yield from records_in(item)


def test_every_attribute_of_every_result_gets_a_value(outcome, frozen):
    records = [record for line in CALLS for record in records_in(outcome(line)[0])]
    call(frozen, "quantize small", on_progress=records.append)
    for name in (name for name in NAMES if name.startswith("results.")):
        kind = pkgutil.resolve_name(f"bitpress.{name}")
        for attribute in NAMES[name]:
            values = [getattr(record, attribute) for record in records if isinstance(record, kind)]
            assert any(value not in (None, []) for value in values), (name, attribute)


@pytest.mark.parametrize("command", COMMANDS)
def test_on_progress(frozen, command):
    line, seen = lines_of(command)[0], []
    result = call(frozen, line, quiet=False, on_progress=seen.append)
    assert_as_released(line, facts_of(dataclasses.asdict(result), frozen))
    assert all(isinstance(step, package.Progress) and step.done <= step.total for step in seen)
    assert seen or command not in (*WRITERS, "verify", "eval")


@pytest.mark.parametrize("command", WRITERS)
def test_stream_and_ray(frozen, command):
    line = lines_of(command)[0]
    with pytest.warns(package.BitpressWarning, match="stream"):  # which a local model does not need
        call(frozen, line, stream=True)
    with socket.socket() as deaf, pytest.raises(package.Error, match="Ray cluster"):
        deaf.bind(("127.0.0.1", 0))
        call(frozen, line, ray=f"127.0.0.1:{deaf.getsockname()[1]}")


def test_positions_paths_and_sizes_in_bytes(frozen, out, tmp_path):
    sizes = {"size": 16_000, "memory": 1 << 30, "max_shard_size": 10**9}
    summary = package.quantize(frozen / "small", out, bits=None, ignore=("o_proj",), **sizes)
    assert isinstance(summary, package.Summary) and summary.output_bytes <= 16_000
    assert isinstance(package.inspect(out), package.Inspection)
    assert isinstance(package.verify(out, against=frozen / "small"), package.Verification)
    assert isinstance(
        package.evaluate(out, text=frozen / "ids.jsonl", context=8), package.Evaluation
    )
    assert isinstance(package.generate(frozen / "source", "ab", max_tokens=1), package.Generation)
    assert package.sparsify(frozen / "small", tmp_path / "a").command == "sparsify"
    assert package.dequantize(out, tmp_path / "b").command == "dequantize"
    assert (
        package.convert(frozen / "gptq", tmp_path / "c", format="auto-round").command == "convert"
    )
    assert package.__version__.count(".") == 2


def test_errors(frozen, out):
    with pytest.raises(package.UsageError) as usage:
        package.quantize(frozen / "small", out, bits=99)
    assert isinstance(usage.value, ValueError) and isinstance(usage.value, package.Error)
    with pytest.raises(package.Error) as failure:
        package.quantize(frozen / "small", out, group_size=64)
    assert not isinstance(failure.value, package.UsageError)
    assert "_proj" in failure.value.tensor and "small" in Path(failure.value.file).parts
    own = package.Error("a", file="b", tensor="c")
    assert (str(own), own.file, own.tensor) == ("a", "b", "c")
    assert issubclass(package.BitpressWarning, UserWarning)


def test_torch_load(frozen, decode, tmp_path):
    model = load(
        model=frozen / "groupwise-int",
        dtype=torch.float32,
        model_class=transformers.LlamaForCausalLM,
        scratch=tmp_path,
        attn_implementation="eager",
    )
    assert torch.equal(model.lm_head.weight, decode(frozen / "groupwise-int")["lm_head.weight"])
    assert model.config._attn_implementation == "eager"
    assert load(frozen / "slid", torch_dtype=torch.float16).dtype == torch.float16

"""Exit statuses, help, and what goes to which stream."""

import pytest
from autoround_reference import layer_widths
from checkpoints import manifest
from command_line import WRONG_USAGE

COMMANDS = ["quantize", "dequantize", "inspect", "verify"]


def test_help_lists_the_commands(bitpress):
    text = bitpress.run("--help").stdout
    assert all(command in text for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_needs_a_model(bitpress, command):
    text = bitpress.run(command, "--help").stdout
    assert all(flag in text for flag in ("--json", "--quiet", "--threads"))
    bitpress.error(command, status=WRONG_USAGE)


@pytest.mark.parametrize("arguments", [[], ["compress"], ["quantize", "model"]], ids=str)
def test_an_incomplete_or_unknown_command_is_wrong_usage(bitpress, arguments):
    bitpress.run(*arguments, status=WRONG_USAGE)


@pytest.mark.parametrize(
    "flags",
    [
        "--no-such-flag",
        "--bits four",
        "--bits 0",
        "--bits 5",
        "--group-size 0",
        "--method guess",
        "--format zip",
        "--scheme W4X",
        "--threads -1",
        "--max-shard-size big",
    ],
)
def test_a_bad_flag_is_wrong_usage(bitpress, llama, out, flags):
    message = bitpress.refusal(llama, out, *flags.split(), status=WRONG_USAGE)
    assert any(word in message for word in flags.split())


def test_a_bad_dtype_is_wrong_usage(bitpress, quantized, out):
    message = bitpress.error(
        "dequantize", quantized, "-o", out, "--dtype", "f8", status=WRONG_USAGE
    )
    assert "f8" in message


@pytest.mark.parametrize(("name", "widths"), [("W8A16", (8, 128)), ("W2A16G64", (2, 64))])
def test_scheme_takes_autorounds_names(bitpress, llama, out, name, widths):
    bitpress.quantize(llama, out, "--scheme", name, "--format", "auto-round")
    module = "model.layers.0.mlp.down_proj"
    assert layer_widths(out, {module}) == {module: widths}
    assert manifest(out)["sym"]


def test_the_summary_goes_to_standard_output(bitpress, llama, out):
    text = bitpress.run("quantize", llama, "-o", out).stdout
    assert all(word in text for word in ("W4G128", "embedding", "transformers", "vLLM"))
    assert "auto-round" in bitpress.run("inspect", out).stdout
    assert bitpress.run("verify", out, "--against", llama).stdout


def test_quiet_shows_no_progress(bitpress, llama, out):
    assert bitpress.run("quantize", llama, "-o", out, "--quiet").stderr == ""


def test_the_json_summary_has_its_documented_fields(bitpress, llama, out):
    summary = bitpress.quantize(llama, out)

    assert summary.keys() >= {
        *("command", "source", "output", "format", "method", "dry_run", "seconds"),
        *("source_bytes", "output_bytes", "tensor_bytes", "bits_per_weight", "resumed_bytes"),
        *("compressed_tensors", "copied_tensors", "groups"),
        *("fallbacks", "warnings", "left_out", "runtimes"),
    }
    assert "tensors" not in summary
    names = (summary["command"], summary["source"], summary["output"])
    assert names == ("quantize", str(llama), str(out))
    assert summary["source_bytes"] > summary["output_bytes"] > summary["tensor_bytes"]
    for runtime in summary["runtimes"]:
        assert runtime.keys() >= {"name", "loads", "note", "tensor_parallel"}

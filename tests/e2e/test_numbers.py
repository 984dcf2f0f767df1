"""Numbers on the command line are decimal."""

import pytest
from command_line import WRONG_USAGE


def schemes(bitpress, llama, out, *flags):
    groups = bitpress.quantize(llama, out, "--dry-run", *flags)["groups"]
    return [group["detail"] for group in groups]


def test_a_leading_zero_is_not_octal(bitpress, llama, out):
    ten = bitpress.refusal(llama, out, "--bits", "10", status=WRONG_USAGE)
    assert bitpress.refusal(llama, out, "--bits", "010", status=WRONG_USAGE) == ten
    assert "W8G64" in schemes(bitpress, llama, out, "--bits", "08", "--group_size=064")


def test_signs_are_read(bitpress, llama, out):
    signed = schemes(bitpress, llama, out, "--bits", "+8", "--group-size", "-01")
    assert signed == schemes(bitpress, llama, out, "--bits", "8", "--group-size", "-1")


def test_zero_steps_mean_no_tuning_however_they_are_written(bitpress, llama, out):
    assert bitpress.quantize(llama, out, "--dry-run", "--iters", "00")["method"] == "search"


@pytest.mark.parametrize(
    "flag",
    [
        "--bits",
        "--group-size",
        "--threads",
        "--seed",
        "--iters",
        "--nsamples",
        "--seqlen",
        "--batch_size",
        "--avg-bits",
        "--lr",
    ],
)
def test_hexadecimal_is_refused(bitpress, llama, out, flag):
    message = bitpress.refusal(llama, out, "--dry-run", flag, "0x8", status=WRONG_USAGE)
    assert '"0x8"' in message and "decimal" in message


@pytest.mark.parametrize("value", ["4.0", "4x", "+-4", "4294967300"])
def test_what_is_no_int_is_refused_by_name(bitpress, llama, value):
    assert "--max-tokens" in bitpress.error(
        "eval", llama, "--max-tokens", value, status=WRONG_USAGE
    )

"""bitpress beside `mlx_lm.convert` at 4 bits in groups of 64. It prints docs/mlx.md's table."""

import sys
from pathlib import Path

import small_contest
from measure import Command


def mlx_lm(source: Path, output: Path) -> Command:
    program = (sys.executable, "-m", "mlx_lm", "convert")
    return [*program, "--hf-path", source, "--mlx-path", output, "--quantize"]


if __name__ == "__main__":
    methods = ("search", "fast", "gptq")
    rows = {method: small_contest.ours("--format mlx", method) for method in methods}
    small_contest.main("mlx", __doc__, {"mlx_lm.convert": mlx_lm} | rows)

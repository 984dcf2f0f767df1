"""Each method in NVFP4A16 beside llm-compressor's GPTQ. It prints the table in docs/fp4.md."""

from pathlib import Path

import peers
import small_contest
from measure import Command
from real_sizes import calibration


def llm_compressor(source: Path, output: Path) -> Command:
    script = Path(__file__).resolve().with_name("llmcompressor_gptq.py")
    flags = ("--calibration", calibration() / "ids.jsonl", "--scheme", "NVFP4A16")
    return [peers.llm_compressor_python(), script, source, output, *flags]


if __name__ == "__main__":
    methods = ("rtn", "search", "fast", "gptq")
    rows = {method: small_contest.ours("--scheme NVFP4A16", method) for method in methods}
    small_contest.main("fp4", __doc__, rows | {"llm-compressor": llm_compressor})

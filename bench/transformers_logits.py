"""Loads checkpoints in transformers, and compares each one's logits with those of the weights that
`bitpress dequantize` reads from it. The last line that it prints is a JSON list of the results.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from gptqmodel_gptq import ENVIRONMENT
from transformers import AutoModelForCausalLM, AutoTokenizer, GPTQConfig

TEXT = "A checkpoint is worth only as much as the runtime that loads it."


def logits(folder: Path, tokens: torch.Tensor) -> torch.Tensor:
    """In f32. The packed layers of auto-round and gptq load only in 16 bits, and are widened."""
    manifest = json.loads((folder / "config.json").read_text()).get("quantization_config", {})
    method = manifest.get("quant_method")
    options = {"dtype": torch.float16 if method in ("auto-round", "gptq") else torch.float32}
    if method == "gptq":  # The default backend compiles a kernel, and rounds activations to bf16.
        options["quantization_config"] = GPTQConfig(manifest["bits"], backend="torch")
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, device_map="cpu", output_loading_info=True, **options
    )
    if any(info.values()):
        raise ValueError(f"the file and the architecture name different tensors: {info}")
    with torch.no_grad():
        return torch.nn.Module.float(model)(tokens).logits  # its own float() refuses packed models


def compare(folder: Path, tokens: torch.Tensor, bitpress: Path) -> dict[str, Any]:
    try:
        theirs = logits(folder, tokens)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".replace(str(folder), folder.name)
        return {"loads": False, "error": reason.splitlines()[0][:200]}
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        plain = Path(scratch) / "plain"
        flags = ("--dtype", "f32", "--threads", "1", "--quiet")
        subprocess.run([bitpress, "dequantize", folder, "-o", plain, *flags], check=True)
        ours = logits(plain, tokens)
    return {"loads": True, "largest_logit_difference": float(f"{(theirs - ours).abs().max():.2g}")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--bitpress", type=Path, required=True)
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    torch.compiler.set_stance("force_eager")  # One short text does not repay compiling.
    tokens = AutoTokenizer.from_pretrained(arguments.tokenizer)(TEXT, return_tensors="pt").input_ids
    results = [compare(folder, tokens, arguments.bitpress) for folder in arguments.folders]
    print(f"\n{json.dumps(results)}")


if __name__ == "__main__":
    main()

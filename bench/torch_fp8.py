"""FP8 with a scale for each row, as a plain torch script does it.

usage: torch_fp8.py SOURCE OUTPUT
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

E4M3_MAX = 448


def main(source: Path, output: Path) -> None:
    shutil.copytree(source, output, ignore=shutil.ignore_patterns("*.safetensors"))
    keys = []
    for shard in sorted(source.glob("*.safetensors")):
        tensors = load_file(shard)
        for key in [key for key in tensors if key.endswith("_proj.weight")]:
            weight = tensors[key].float()
            scales = (weight.abs().amax(dim=1, keepdim=True) / E4M3_MAX).clamp_(min=1e-12)
            tensors[key] = weight.div_(scales).clamp_(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale"] = scales
            keys.append(key)
        save_file(tensors, output / shard.name, metadata={"format": "pt"})
    manifest = {"format": "fp8-e4m3-perrow-v1", "quantized_keys": sorted(keys)}
    (output / "quant_manifest.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""Writes checkpoints with AutoRound itself. It patches transformers, so it runs as a script.

usage: autoround_writer.py SOURCE FOLDER

FOLDER gets a checkpoint for each of CASES, and files of the rounded weights that AutoRound holds
before it packs them.
"""

import gc
import sys
from pathlib import Path

# name: format, bits, symmetric, and the packing or method that the config must then show
CASES = {
    "sym4": ("auto_round", 4, True, "auto_round:auto_gptq"),
    "sym3": ("auto_round", 3, True, "auto_round:auto_gptq"),
    "asym4": ("auto_round", 4, False, "auto_round:auto_awq"),
    "asym2": ("auto_round", 2, False, "auto_round"),
    "asym3": ("auto_round", 3, False, "auto_round"),
    "sym8": ("auto_round", 8, True, "auto_round:auto_gptq"),
    "gptq-sym4": ("auto_gptq", 4, True, "gptq"),
    "gptq-asym4": ("auto_gptq", 4, False, "gptq"),
    "awq": ("auto_awq", 4, False, "awq"),
}


def rounded_file(folder: Path, bits: int, sym: bool) -> Path:
    return folder / f"rounded-{bits}-{sym}.safetensors"


def main(source: Path, folder: Path) -> None:
    import torch
    from auto_round import AutoRound
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    gc.freeze()  # AutoRound collects garbage after every step, which is slow with torch loaded.
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))

    def tool(bits: int, sym: bool):
        return AutoRound(
            AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32),
            PreTrainedTokenizerFast(tokenizer_object=words),
            scheme=f"W{bits}A16",
            sym=sym,
            group_size=64,
            iters=0,
            disable_opt_rtn=True,
            disable_model_free=True,
            enable_torch_compile=False,
            low_cpu_mem_usage=False,
            device_map="cpu",
        )

    for bits, sym in {case[1:3] for case in CASES.values()}:
        model, _ = tool(bits, sym).quantize()
        save_file(model.state_dict(), rounded_file(folder, bits, sym))
    for name, (format_name, bits, sym, _) in CASES.items():
        work = folder / f"{name}.work"
        tool(bits, sym).quantize_and_save(str(work), format=format_name)
        (config,) = work.rglob("config.json")  # AutoRound picks a subfolder's name
        config.parent.rename(folder / name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

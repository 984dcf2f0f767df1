"""GGUF files as the gguf package and llama.cpp's programs see them."""

import json
import subprocess
from pathlib import Path

import gguf
import llama_cpp
import numpy as np


def save_with_a_merge(model, folder: Path) -> Path:
    """llama.cpp takes no tokenizer without merges. This one is of two NULs, which no text has."""
    path = model.save(folder) / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    words = tokenizer["model"]["vocab"]
    words["ĀĀ"] = words.pop("w0")
    tokenizer["model"]["merges"] = [["Ā", "Ā"]]
    path.write_text(json.dumps(tokenizer))
    return folder


def tensors_in(path: Path) -> dict:
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types_in(path: Path) -> dict[str, str]:
    return {name: tensor.tensor_type.name for name, tensor in tensors_in(path).items()}


def values_in(path: Path) -> dict[str, np.ndarray]:
    return {name: gguf.dequantize(t.data, t.tensor_type) for name, t in tensors_in(path).items()}


def run_llama(program: str, *arguments) -> str:
    command = [llama_cpp.prefix() / "bin" / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr

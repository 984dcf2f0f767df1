"""tests/frozen: what releases wrote, and the sources that they wrote it from."""

import hashlib
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import synthetic
from checkpoints import read_file, read_json, write_json
from command_line import Bitpress

FROZEN = Path(__file__).resolve().parents[1] / "frozen"


def weights(name: str, shape: list[int]) -> np.ndarray:
    """Bell-shaped, with a few outliers and zero rows. They come from a hash of the name, as NumPy's
    generators may change between versions."""
    noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * math.prod(shape)), "<i2")
    noise = noise.reshape(*shape, 4).astype("f4")
    values = noise[..., :3].sum(-1) / 2**20
    if len(shape) == 1:
        return 1 + 8 * values if name.endswith(".weight") else values
    values[noise[..., 3] > 32500] *= 6
    values[..., 5::64, :] = 0
    return values


def lay_out(folder: Path) -> Path:
    """Fills a folder for commands to run in: a copy of tests/frozen, the models of its
    sources.json, and two pipelines."""
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    for source, entry in read_json(FROZEN / "sources.json").items():
        stored = entry["tensors"].items()
        table = {name: synthetic.Tensor(dtype, tuple(shape)) for name, (dtype, *shape) in stored}
        values = {name: weights(name, shape) for name, (_, *shape) in stored}
        model = synthetic.Model(entry["config"], table)
        synthetic.write_checkpoint(folder / source, model, values=values)
    part = shutil.copytree(folder / "diffusion", folder / "pipeline" / "transformer")
    (part / "model.safetensors").rename(part / "diffusion_pytorch_model.safetensors")
    shutil.copytree(folder / "source", folder / "text-pipeline" / "text_encoder")
    for pipeline in ("pipeline", "text-pipeline"):
        write_json(folder / pipeline / "model_index.json", {"_class_name": "Pipeline"})
    (folder / "small" / "pytorch_model.bin").touch()  # for a summary to list as left out
    return folder


def tensors_under(folder: Path) -> list:
    """Every name and tensor, whatever file or part holds it."""
    return sorted(
        item for file in folder.rglob("*.safetensors") for item in read_file(file).items()
    )


def sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def add_missing(file: Path, keys, value_of) -> None:
    """Adds to a JSON table, an entry a line. What it has stays as it is."""
    table = read_json(file) if file.exists() else {}
    table |= {key: value_of(key) for key in keys if key not in table}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    file.parent.mkdir(exist_ok=True)
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def release() -> Bitpress:
    """The program whose work is to be frozen."""
    binary = os.environ.get("BITPRESS", FROZEN.parents[1] / "build/bin/bitpress")
    return Bitpress(Path(binary).resolve(), dict(os.environ))

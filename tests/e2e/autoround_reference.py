"""AutoRound's rounding, packing and manifest rules, in plain NumPy.

test_golden.py checks the arithmetic against AutoRound's own outputs, so that it can give expected
values for inputs that the golden sets lack. Arrays have the packed layout's orientation: codes are
[inputs, outputs], scales and zero points [groups, outputs].
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from checkpoints import Stored, manifest, packed_modules, read_tensors

SMALLEST_SCALE = np.float32(np.uint16(0x00A8).view(np.float16))


class Scheme(NamedTuple):
    bits: int
    group_size: int
    sym: bool = True

    @property
    def flags(self) -> list[str]:
        flags = ["--bits", str(self.bits), "--group-size", str(self.group_size)]
        return flags if self.sym else [*flags, "--asym"]

    def __str__(self) -> str:
        return f"w{self.bits}-g{self.group_size}-{'sym' if self.sym else 'asym'}"


class Layer(NamedTuple):
    codes: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray

    def weight(self) -> np.ndarray:
        """f32 [outputs, inputs]; exact, since an f16 times a 9-bit integer fits."""
        groups = self.codes.reshape(len(self.scales), -1, self.codes.shape[1])
        steps = (groups - self.zero_points[:, None]).astype(np.float32)
        return (steps * self.scales[:, None]).reshape(self.codes.shape).T

    def equals(self, other: "Layer") -> bool:
        return all(map(np.array_equal, self, other))


def round_to_nearest(weight: np.ndarray, scheme: Scheme) -> Layer:
    outputs, inputs = weight.shape
    groups = weight.T.reshape(-1, scheme.group_size, outputs)
    low, high = np.minimum(groups.min(axis=1), 0), np.maximum(groups.max(axis=1), 0)
    half, top = 1 << (scheme.bits - 1), (1 << scheme.bits) - 1
    if scheme.sym:
        scales = _through_f16(np.where(high < -low, -low, -high) / half)
        scales = np.where(scales < 0, -1, 1).astype("f4") * np.maximum(abs(scales), SMALLEST_SCALE)
        zero_points = np.full(scales.shape, half)
    else:
        scales = np.maximum(_through_f16((high - low) / top), SMALLEST_SCALE)
        zero_points = np.rint(-low / scales).astype(int)
    codes = np.clip(np.rint(groups / scales[:, None]).astype(int) + zero_points[:, None], 0, top)
    return Layer(codes.reshape(inputs, outputs), scales, zero_points)


def _through_f16(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float16).astype(np.float32)


def _unpack_rows(words: np.ndarray, bits: int) -> np.ndarray:
    """Each row is one bit stream, lowest bit first."""
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little")
    return stream.reshape(len(words), -1, bits) @ (1 << np.arange(bits))


def unpack(tensors: dict[str, Stored], module: str, bits: int, packing_format: str) -> Layer:
    zero_point_offset = {"auto_round:auto_gptq": 1, "auto_round": 0}[packing_format]
    return Layer(
        codes=_unpack_rows(tensors[f"{module}.qweight"].array().T, bits).T,
        scales=tensors[f"{module}.scales"].array(),
        zero_points=_unpack_rows(tensors[f"{module}.qzeros"].array(), bits) + zero_point_offset,
    )


def read_layers(folder: Path) -> dict[str, Layer]:
    tensors, config = read_tensors(folder), manifest(folder)
    return {
        module: unpack(
            tensors, module, transformers_scheme(config, module).bits, config["packing_format"]
        )
        for module in packed_modules(tensors)
    }


def stored_widths(tensors: dict[str, Stored], module: str) -> tuple[int, int] | None:
    """Bits and group size as the shapes give them, whatever the manifest says; None for float."""
    if f"{module}.qweight" not in tensors:
        return None
    groups, outputs = tensors[f"{module}.scales"].shape
    bits = tensors[f"{module}.qzeros"].shape[1] * 32 // outputs
    inputs = tensors[f"{module}.qweight"].shape[0] * 32 // bits
    return bits, inputs // groups


def transformers_scheme(config: dict, module: str) -> Scheme | None:
    """What transformers expects of a linear layer: an exact key, else any key as a regex."""
    extra = config.get("extra_config", {})
    patterns = (entry for key, entry in extra.items() if re.search(key, module))
    return _resolve(config, module, extra.get(module, next(patterns, None)))


def vllm_scheme(config: dict, module: str) -> Scheme | None:
    """vLLM takes a key as a regex only if it looks like one, and an exact key needs its `bits`."""
    extra = config.get("extra_config", {})
    if module in extra:
        return _resolve(config, module, {"bits": 16} | extra[module])
    patterns = (
        entry
        for key, entry in extra.items()
        if set(key) & set("*+?^$()[]{}|\\") and re.search(key, module)
    )
    return _resolve(config, module, next(patterns, None))


def _resolve(config: dict, module: str, entry: dict | None) -> Scheme | None:
    blocks = config["block_name_to_quantize"]
    prefixes = blocks.split(",") if isinstance(blocks, str) else blocks
    if entry is None and not module.startswith(tuple(prefixes)):
        return None
    fields = config | (entry or {})
    scheme = Scheme(fields["bits"], fields["group_size"], fields["sym"])
    return scheme if scheme.bits < 16 else None


def layer_widths(folder: Path, modules: set[str]) -> dict[str, tuple[int, int] | None]:
    """Each linear layer's stored widths, having checked that both runtimes expect just those."""
    tensors, config = read_tensors(folder), manifest(folder)
    widths = {module: stored_widths(tensors, module) for module in modules}
    for rule in (transformers_scheme, vllm_scheme):
        schemes = {module: rule(config, module) for module in modules}
        assert {module: scheme and scheme[:2] for module, scheme in schemes.items()} == widths
    return widths

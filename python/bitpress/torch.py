"""Loads into transformers what no stock runtime reads. It needs the extra `bitpress[torch]`."""

import os
import tempfile
from pathlib import Path
from typing import Any

import bitpress
from bitpress.options import PathLike

try:
    import torch
    import transformers
except ImportError as error:
    raise ImportError(
        "bitpress.torch needs bitpress to be installed with its extra, [torch]"
    ) from error

_DTYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}


def load(
    model: PathLike,
    *,
    dtype: torch.dtype | None = None,
    model_class: Any = None,
    scratch: PathLike | None = None,
    **from_pretrained: Any,
) -> transformers.PreTrainedModel:
    """Gives a transformers model with the decoded weights of any checkpoint that bitpress reads.

    The weights are plain floats again, and pass through a temporary folder in `scratch`.
    `model_class` defaults to the config's architecture. Other keywords go to its from_pretrained().
    """
    if dtype is not None and dtype not in _DTYPES:
        raise bitpress.UsageError(f"cannot load as {dtype}; use torch.bfloat16, float16 or float32")
    with tempfile.TemporaryDirectory(prefix="bitpress-", dir=scratch) as folder:
        plain = Path(folder) / "model"
        bitpress.dequantize(model, plain, dtype=_DTYPES.get(dtype))
        if model_class is None:
            trust = from_pretrained.get("trust_remote_code", False)
            config = transformers.AutoConfig.from_pretrained(plain, trust_remote_code=trust)
            name = (config.architectures or [""])[0]
            model_class = getattr(transformers, name, transformers.AutoModelForCausalLM)
        loaded = model_class.from_pretrained(plain, dtype=dtype or "auto", **from_pretrained)
    loaded.name_or_path = loaded.config.name_or_path = os.fspath(model)
    return loaded

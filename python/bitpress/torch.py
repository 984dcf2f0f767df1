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


def load(
    model: PathLike,
    *,
    dtype: torch.dtype | str = "auto",
    model_class: Any = None,
    scratch: PathLike | None = None,
    **from_pretrained: Any,
) -> transformers.PreTrainedModel:
    """Gives a transformers model with the decoded weights of any checkpoint that bitpress reads.

    The weights are plain floats again, and pass through a temporary folder in `scratch`.
    `model_class` defaults to the config's architecture. Other keywords go to its from_pretrained().
    """
    dtype = from_pretrained.pop("torch_dtype", None) or dtype or "auto"
    with tempfile.TemporaryDirectory(prefix="bitpress-", dir=scratch) as folder:
        plain = Path(folder) / "model"
        bitpress.dequantize(
            model, plain, dtype=None if dtype == "auto" else str(dtype).removeprefix("torch.")
        )
        if model_class is None:
            trust = from_pretrained.get("trust_remote_code", False)
            config = transformers.AutoConfig.from_pretrained(plain, trust_remote_code=trust)
            name = (config.architectures or [""])[0]
            model_class = getattr(transformers, name, transformers.AutoModelForCausalLM)
        loaded = model_class.from_pretrained(plain, dtype=dtype, **from_pretrained)
    loaded.name_or_path = loaded.config.name_or_path = os.fspath(model)
    return loaded

"""What the tests need from outside the repository: real models, and the shared data."""

import os
from pathlib import Path
from typing import NoReturn

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def missing(reason: str) -> NoReturn:
    """Skips the test, except in CI, where a skip would pass for a success."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def download(model: str, *files: str) -> Path:
    """The folder in the hub's cache that holds these files, by default all that running needs."""
    from huggingface_hub import errors, hf_hub_download

    try:
        paths = [
            hf_hub_download(model, file)
            for file in files or ("config.json", "tokenizer.json", "model.safetensors")
        ]
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        missing(f"{model} is not served: {error}")
    return Path(paths[0]).parent

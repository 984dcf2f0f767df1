"""One run of llm-compressor's GPTQ, in its own environment.

Without flags it has its default settings, which include activation ordering of the `weight` kind.
The contest adds `--observer imatrix_mse`: the best line of the table in llm-compressor's
examples/imatrix/README.md. Ordering of the `group` kind is deprecated there.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(description: str, recipe: Callable[..., Any]) -> None:
    """`recipe` is called with the arguments that every quantizing modifier takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source")
    parser.add_argument("output", type=Path)
    parser.add_argument("--calibration", type=Path, required=True, help="JSONL of input_ids")
    parser.add_argument("--scheme", default="W4A16")
    parser.add_argument("--group-size", type=int)
    parser.add_argument("--observer", help="what chooses the weights' scales")
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()

    windows = [json.loads(line) for line in arguments.calibration.read_text().splitlines()]
    length = len(windows[0]["input_ids"])
    scheme = preset_name_to_scheme(arguments.scheme, ["Linear"])
    scheme.weights.group_size = arguments.group_size or scheme.weights.group_size
    scheme.weights.observer = arguments.observer or scheme.weights.observer
    model = AutoModelForCausalLM.from_pretrained(arguments.source, dtype="auto")
    tokenizer = AutoTokenizer.from_pretrained(arguments.source)
    oneshot(
        model=model,
        processor=tokenizer,
        dataset=Dataset.from_list([one | {"attention_mask": [1] * length} for one in windows]),
        recipe=recipe(config_groups={"group_0": scheme}, ignore=["lm_head"]),
        max_seq_length=length,
        num_calibration_samples=len(windows),
        batch_size=arguments.batch,
    )
    model.save_pretrained(arguments.output, save_compressed=True)
    tokenizer.save_pretrained(arguments.output)


if __name__ == "__main__":
    main(__doc__, GPTQModifier)

"""One run of llm-compressor's GPTQ, in its own environment: with its default settings."""

import argparse
import json
from pathlib import Path

from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output", type=Path)
    parser.add_argument("--calibration", type=Path, required=True, help="JSONL of input_ids")
    parser.add_argument("--scheme", default="W4A16")
    parser.add_argument("--group-size", type=int)
    arguments = parser.parse_args()

    windows = [json.loads(line) for line in arguments.calibration.read_text().splitlines()]
    length = len(windows[0]["input_ids"])
    scheme = preset_name_to_scheme(arguments.scheme, ["Linear"])
    scheme.weights.group_size = arguments.group_size or scheme.weights.group_size
    model = AutoModelForCausalLM.from_pretrained(arguments.source, dtype="auto")
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(arguments.source),
        dataset=Dataset.from_list([one | {"attention_mask": [1] * length} for one in windows]),
        recipe=GPTQModifier(config_groups={"group_0": scheme}, ignore=["lm_head"]),
        max_seq_length=length,
        num_calibration_samples=len(windows),
    )
    model.save_pretrained(arguments.output, save_compressed=True)


if __name__ == "__main__":
    main()

"""Perplexity with transformers in f32, by the rules of `bitpress eval`."""

import argparse
import math
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("context", type=int)
    parser.add_argument("tokens", type=int)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ids = tokenizer(arguments.text.read_text(), add_special_tokens=False).input_ids
    windows = torch.tensor(ids[: arguments.tokens]).view(-1, 1, arguments.context)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    start = time.perf_counter()
    with torch.inference_mode():
        losses = [float(model(ids, labels=ids, use_cache=False).loss) for ids in windows]
    seconds = time.perf_counter() - start
    print(f"perplexity {math.exp(sum(losses) / len(losses)):.4f}; the loop took {seconds:.1f} s")


if __name__ == "__main__":
    main()

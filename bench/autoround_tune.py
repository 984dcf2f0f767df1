"""One run of AutoRound's tuning. It patches transformers, so it runs in a process of its own.

It prints the median processor time of a tuning step.
"""

import argparse
import gc
import itertools
import json
import statistics
import time
from pathlib import Path

import torch
from auto_round import AutoRound
from torch.optim.optimizer import register_optimizer_step_post_hook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output", type=Path)
    parser.add_argument("--calibration", type=Path, required=True, help="JSONL of input_ids")
    for name in ("bits", "group-size", "iters", "batch"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--alg-ext", action="store_true")
    parser.add_argument("--seed", type=int, default=42, help="(default: AutoRound's own, 42)")
    arguments = parser.parse_args()

    lines = arguments.calibration.read_text().splitlines()
    windows = [torch.tensor([json.loads(line)["input_ids"]]) for line in lines]
    steps: list[float] = []
    register_optimizer_step_post_hook(lambda *_: steps.append(time.process_time()))
    gc.freeze()  # AutoRound collects garbage often, which is slow with torch loaded.
    work = arguments.output.with_name(arguments.output.name + ".work")
    AutoRound(
        arguments.source,
        scheme=f"W{arguments.bits}A16",
        group_size=arguments.group_size,
        sym=True,
        dataset=windows,
        nsamples=len(windows),
        seqlen=windows[0].shape[1],
        iters=arguments.iters,
        batch_size=arguments.batch,
        enable_alg_ext=arguments.alg_ext,
        seed=arguments.seed,
        device_map="cpu",
    ).quantize_and_save(str(work), format="auto_round")
    (config,) = work.rglob("config.json")  # AutoRound picks a subfolder's name
    config.parent.rename(arguments.output)
    gaps = [after - before for before, after in itertools.pairwise(steps)]
    print(f"\nstep seconds: {statistics.median(gaps)}")


if __name__ == "__main__":
    main()

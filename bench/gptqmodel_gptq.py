"""One run of GPTQModel's GPTQ, in its own environment.

Its README names no best settings, so they were chosen among those that it documents, by KL on the
first three blocks of SmolLM2-135M at 3 bits, on other text of the calibration split:

    its defaults, with group-aware reordering   0.091
    mse=2.4                                     0.069
    mse=2.4, desc_act                           0.065
    mse=2.4, desc_act, FOEM                     0.080
    mse=2.4, desc_act, FOEM and GPTAQ           0.070
    mse=2.4, desc_act, GPTAQ                    0.061
    mse=2.0, desc_act, GPTAQ                    0.061, and faster: chosen

`desc_act` adds no bytes, as the format always stores `g_idx`.
"""

import argparse
import gc
import json
import os
from pathlib import Path

ENVIRONMENT = {
    "GPTQMODEL_CPU_WORKERS": "2",  # With fewer, its default on two cores, importing it fails.
    "GPTQMODEL_DISABLE_PACK_EXT": "1",  # Compiling that packer would count as its time.
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output", type=Path)
    parser.add_argument("--calibration", type=Path, required=True, help="JSONL of input_ids")
    for name in ("bits", "group-size", "batch"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()

    windows = [json.loads(line) for line in arguments.calibration.read_text().splitlines()]
    mask = [1] * len(windows[0]["input_ids"])
    os.environ.update(ENVIRONMENT)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Its workers share one core.
    from gptqmodel import BACKEND, GPTQConfig, GPTQModel
    from gptqmodel.quantization.config import GPTAQConfig

    gc.freeze()  # GPTQModel collects garbage often, which is slow with torch loaded.
    config = GPTQConfig(
        bits=arguments.bits,
        group_size=arguments.group_size,
        sym=True,
        mse=2.0,
        desc_act=True,
        act_group_aware=False,
        gptaq=GPTAQConfig(alpha=0.25),
        offload_to_disk=False,
    )
    model = GPTQModel.load(arguments.source, config, device="cpu")
    calibration = [one | {"attention_mask": mask} for one in windows]
    model.quantize(calibration, batch_size=arguments.batch, backend=BACKEND.TORCH)
    model.save(str(arguments.output))


if __name__ == "__main__":
    main()

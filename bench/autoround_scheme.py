"""AutoScheme's mixes for some budgets, as recipes. It runs in a process of its own."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from auto_round import AutoScheme
from auto_round.auto_scheme import delta_loss
from auto_round.auto_scheme.gen_auto_scheme import GenScheme
from auto_round.schemes import QuantizationScheme
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output", type=Path, help="a folder, for AVG_BITS.json")
    parser.add_argument("--calibration", type=Path, required=True, help="JSONL of input_ids")
    parser.add_argument("--samples", type=int, required=True)
    parser.add_argument("--group-size", type=int, required=True)
    parser.add_argument("--widths", type=int, nargs="+", required=True)
    parser.add_argument("--avg-bits", type=float, nargs="+", required=True)
    arguments = parser.parse_args()

    lines = arguments.calibration.read_text().splitlines()[: arguments.samples]
    windows = torch.tensor([json.loads(line)["input_ids"] for line in lines])

    # AutoScheme takes only the name of a text, which it would tokenize and shuffle itself.
    def load(*_: Any, bs: int, **__: Any) -> list[dict[str, Any]]:
        return [
            {"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in windows.split(bs)
        ]

    delta_loss.get_dataloader = load
    model = AutoModelForCausalLM.from_pretrained(arguments.source, dtype=torch.float32)
    names = [name for name, _ in model.named_modules() if name.endswith("_proj")]
    for name in names:
        model.get_submodule(name).global_name = name
    scheme = AutoScheme(
        avg_bits=arguments.avg_bits,
        options=[
            QuantizationScheme.from_dict(
                {"bits": bits, "group_size": arguments.group_size, "sym": True}
                | {"data_type": "int", "act_bits": 16}
            )
            for bits in arguments.widths
        ],
        shared_layers=[["q_proj", "k_proj", "v_proj"], ["gate_proj", "up_proj"]],
        nsamples=len(windows),
        seqlen=windows.shape[1],
        batch_size=4,
        low_gpu_mem_usage=False,
        low_cpu_mem_usage=False,
        enable_torch_compile=False,
    )
    tokenizer = AutoTokenizer.from_pretrained(arguments.source)
    dataset = str(arguments.calibration)
    mixes = GenScheme(scheme, model, names, {}, dataset, "cpu", tokenizer).get_layer_config()
    for bits, mix in mixes.items():
        recipe = {"quant_method": "auto-round", "bits": 4, "group_size": arguments.group_size}
        recipe["extra_config"] = {name: {"bits": mix[name]["bits"]} for name in names}
        (arguments.output / f"{bits}.json").write_text(json.dumps(recipe, indent=2))


if __name__ == "__main__":
    main()

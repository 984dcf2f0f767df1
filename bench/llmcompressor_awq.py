"""One run of llm-compressor's AWQ, in its own environment.

It has `duo_scaling="both"`, as in llm-compressor's examples/awq/llama_example.py. This AWQ only
scales channels and does not clip, so the contest adds `--observer imatrix_mse`, which does: the
best observer in examples/imatrix/README.md.
"""

from typing import Any

import llmcompressor_gptq
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache


def recipe(**quantization: Any) -> list[Any]:
    return [AWQModifier(duo_scaling="both"), QuantizationModifier(**quantization)]


if __name__ == "__main__":
    # Its AWQ pins memory for copies to a GPU, which fails where there is none.
    IntermediatesCache.pin_memory = lambda *_, **__: None
    llmcompressor_gptq.main(__doc__, recipe)

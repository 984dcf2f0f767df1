"""Scores a fixed prompt with each checkpoint in vLLM. Runs in build/venv-vllm.

usage: score_in_vllm.py TOKENS_JSON FOLDER...

Writes FOLDER.json for each: the log-probability of every token but the first, or the error.
"""

import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from unittest import mock

SECONDS_EACH = 300

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    OMP_NUM_THREADS="1",
    TORCHDYNAMO_DISABLE="1",
    TRITON_INTERPRET="1",
)

import torch  # noqa: E402
import triton.language  # noqa: E402
import vllm._custom_ops  # noqa: E402
import vllm.v1.engine.llm_engine  # noqa: E402
import vllm.v1.worker.cpu_worker  # noqa: E402

EMBEDDING = (
    "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_embedding"
)


def plain_product(input, q_weight, scales, zeros, bias, **_):
    """What vLLM's 4-bit kernel computes, from the tensors that vLLM has repacked for it."""

    def unpack(words):
        return (words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1)

    inputs = input.shape[-1]
    codes = unpack(q_weight.view(-1, inputs, 2).transpose(0, 1).flatten(1))
    groups = torch.arange(inputs) // (inputs // len(scales))
    weight = (codes - (8 if zeros is None else unpack(zeros)[groups])) * scales[groups].float()
    return (input.float() @ weight + (0 if bias is None else bias)).to(input.dtype)


def supply_kernels() -> None:
    if not hasattr(torch.ops._C, "cpu_gemm_wna16"):
        print("This CPU lacks AVX-512, so PyTorch stands in for the 4-bit kernel.", flush=True)
        vllm._custom_ops.cpu_gemm_wna16 = plain_product
    # The lookup in a packed embedding is a GPU kernel, which Triton's interpreter can run.
    module = importlib.import_module(EMBEDDING)
    with mock.patch.multiple("vllm.triton_utils", triton=triton, tl=triton.language):
        importlib.reload(module)


def score(folder: str, tokens: list[int]) -> list[float]:
    model = vllm.LLM(
        folder,
        dtype="bfloat16",
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=128,
        max_num_seqs=1,
        max_num_batched_tokens=128,
        kv_cache_memory_bytes=16 << 20,
        gpu_memory_utilization=0.1,
        distributed_executor_backend="uni",
    )
    sampling = vllm.SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False)
    (result,) = model.generate({"prompt_token_ids": tokens}, sampling, use_tqdm=False)
    steps = zip(tokens[1:], result.prompt_logprobs[1:], strict=True)
    return [step[token].logprob for token, step in steps]


def main(tokens: str, *folders: str) -> None:
    supply_kernels()
    # Importing vLLM is slow and a process holds one engine, so fork for each checkpoint.
    for folder in folders:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        signal.alarm(SECONDS_EACH)
        try:
            result = {"logprobs": score(folder, json.loads(tokens))}
        except Exception:
            result = {"error": traceback.format_exc()}
        Path(f"{folder}.json").write_text(json.dumps(result))
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Scores a fixed prompt with each checkpoint in vLLM. Runs in build/venv-vllm.

usage: score_in_vllm.py TOKENS_JSON FOLDER...

Writes FOLDER.json for each: the log-probability of every token but the first, or the error.
"""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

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
)

import vllm.v1.engine.llm_engine  # noqa: E402
import vllm.v1.worker.cpu_worker  # noqa: E402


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

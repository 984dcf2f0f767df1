"""`generate` against transformers."""

import pytest
import torch
from torch_checkpoints import load_model
from transformers import AutoTokenizer

PROMPT = "The capital of France is"


def test_a_real_model_says_what_it_says_in_transformers(online_bitpress, hub_model):
    result = online_bitpress.json("generate", hub_model, "--prompt", PROMPT, "--max-tokens", 12)
    tokenizer = AutoTokenizer.from_pretrained(hub_model)
    prompt = tokenizer(PROMPT).input_ids
    expected = load_model(hub_model).generate(
        torch.tensor([prompt]), max_new_tokens=12, do_sample=False
    )
    written = [i for i in expected[0, len(prompt) :].tolist() if i != tokenizer.eos_token_id]
    assert (result["prompt_ids"], result["token_ids"]) == (prompt, written)
    assert result["text"] == tokenizer.decode(written)


def test_weights_that_do_not_fit_are_read_again(bitpress, tiny_model):
    command = ("generate", tiny_model("qwen3.5-moe"), "--prompt", PROMPT)
    least = ("--memory", f"{bitpress.least_memory(*command)}MiB")
    assert bitpress.json(*command)["token_ids"] == bitpress.json(*command, *least)["token_ids"]


def test_sampling_is_seeded(bitpress, tiny_model):
    command = ("generate", tiny_model("llama"), "--prompt", PROMPT, "--temperature", 1)
    first, again, other = (bitpress.run(*command, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first.startswith(PROMPT)
    assert first == again != other


def test_it_stops_at_the_models_limit(bitpress, tiny_model):
    done = bitpress.run("generate", tiny_model("gpt2"), "--prompt", "x" * 254, "--max-tokens", 9)
    assert "limit of 256" in done.stderr


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--prompt", "x" * 300), "shorten"),
        (("--prompt", "x", "--max-tokens", 0), "--max-tokens"),
        (("--prompt", "x", "--temperature", -1), "--temperature"),
    ],
)
def test_wrong_flags(bitpress, tiny_model, flags, named):
    assert named in bitpress.error("generate", tiny_model("llama"), *flags, status=2)

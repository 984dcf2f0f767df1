"""What `eval` measures, computed in torch; and text for it as token ids."""

import json
import math
from pathlib import Path

import torch


def random_windows(count: int, length: int, vocabulary: int = 300, seed: int = 0) -> torch.Tensor:
    return torch.randint(vocabulary, (count, length), generator=torch.Generator().manual_seed(seed))


def write_ids(path: Path, windows: torch.Tensor) -> Path:
    path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in windows.tolist()))
    return path


@torch.no_grad()
def log_chances(model, windows: torch.Tensor) -> torch.Tensor:
    """[window, place, token], for the token after each place but the last."""
    return model(windows, use_cache=False).logits[:, :-1].double().log_softmax(-1)


def perplexity(chances: torch.Tensor, windows: torch.Tensor) -> float:
    return math.exp(-chances.gather(-1, windows[:, 1:, None]).mean())


def comparison(model, source, windows: torch.Tensor) -> dict[str, float]:
    ours, theirs = log_chances(model, windows), log_chances(source, windows)
    kl = (theirs.exp() * (theirs - ours)).sum(-1)
    return {
        "perplexity": perplexity(ours, windows),
        "reference_perplexity": perplexity(theirs, windows),
        "kl_mean": float(kl.mean()),
        "kl_mean_error": float(kl.mean(1).std() / math.sqrt(len(kl))),
        "kl_first_token": float(kl[:, 0].mean()),
        "kl_mean_after_first": float(kl[:, 1:].mean()),
        "kl_p99": float(kl.quantile(0.99)),
        "top1_agreement": float((ours.argmax(-1) == theirs.argmax(-1)).double().mean()),
    }

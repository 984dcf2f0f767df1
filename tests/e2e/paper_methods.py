"""GPTQ, SparseGPT, Wanda and SignRound as their papers give them, for bitpress to be held against.

GPTQ: Frantar et al., arXiv:2210.17323. SparseGPT: Frantar and Alistarh, arXiv:2301.00774.
Wanda: Sun et al., arXiv:2306.11695. SignRound: Cheng et al., arXiv:2309.05516.

A weight is [outputs, inputs], and its inputs are [tokens, inputs].
"""

import torch
from torch import Tensor


def damped_hessian(inputs: Tensor) -> Tensor:
    """X'X, plus 1% of its mean diagonal."""
    hessian = inputs.T @ inputs
    return hessian + 0.01 * hessian.diag().mean() * torch.eye(len(hessian))


def inverse_factor(hessian: Tensor, order: Tensor) -> Tensor:
    """Row j tells how the columns after the j-th in `order` best make up for its error."""
    return torch.linalg.cholesky(torch.linalg.inv(hessian[order][:, order]), upper=True)


def gptq(weight, hessian, order, scales, zeros, bits) -> tuple[Tensor, Tensor]:
    """Algorithm 1, without its lazy batches, on a fixed grid: a scale and a zero for each weight.

    Gives the codes, and what each was before it was rounded.
    """
    factor = inverse_factor(hessian, order)
    weight, scales, zeros = weight[:, order], scales[:, order], zeros[:, order]
    codes, unrounded = torch.empty_like(weight), torch.empty_like(weight)
    for j in range(len(order)):
        unrounded[:, j] = weight[:, j] / scales[:, j] + zeros[:, j]
        codes[:, j] = unrounded[:, j].round().clamp(0, 2**bits - 1)
        error = (weight[:, j] - scales[:, j] * (codes[:, j] - zeros[:, j])) / factor[j, j]
        weight[:, j:] -= error.outer(factor[j, j:])
    return codes[:, order.argsort()], unrounded[:, order.argsort()]


def min_max_grid(weight: Tensor, bits: int, group: int, symmetric: bool) -> tuple[Tensor, Tensor]:
    """GPTQ's scale and zero for each weight: the grid that just holds its group."""
    groups = weight.unflatten(1, (-1, group))
    low, high = groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    scales = (high - low) / (2**bits - 1)
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    return scales.repeat_interleave(group, 1), zeros.repeat_interleave(group, 1)


def sparsegpt(weight, hessian, order, run) -> tuple[Tensor, Tensor]:
    """Algorithm 1 for n:m sparsity, with two zeros in each `run` columns of `order`.

    Gives the pruned weight, and the saliency by which each weight was chosen.
    """
    factor = inverse_factor(hessian, order)
    weight = weight[:, order]
    saliency, dropped = torch.empty_like(weight), torch.zeros_like(weight, dtype=torch.bool)
    for j in range(len(order)):
        if j % run == 0:
            columns = slice(j, j + run)
            saliency[:, columns] = (weight[:, columns] / factor.diag()[columns]) ** 2
            dropped[:, columns].scatter_(1, saliency[:, columns].argsort()[:, :2], True)
        error = dropped[:, j] * weight[:, j] / factor[j, j]
        weight[:, j:] -= error.outer(factor[j, j:])
    return weight.masked_fill(dropped, 0)[:, order.argsort()], saliency[:, order.argsort()]


def wanda(weight: Tensor, inputs: Tensor, run: int) -> tuple[Tensor, Tensor]:
    """Gives the weight with two zeros in each `run` columns, and the scores |W| * ||X||."""
    scores = weight.abs() * inputs.norm(dim=0)
    least = scores.view(-1, run).argsort()[:, :2]
    return weight.reshape(-1, run).scatter(1, least, 0).view_as(weight), scores


def straight_through(value: Tensor, rounded: Tensor) -> Tensor:
    return rounded.detach() + (value - value.detach())


class TunedRounding:
    """SignRound's weight: s * (clip(round(W / s + V) + z) - z), with s and z from each group's
    largest weight times alpha and its least times beta. Scales are stored as `scale_dtype`."""

    def __init__(self, weight, bits, group, symmetric, scale_dtype=torch.float16):
        self.groups = weight.detach().unflatten(1, (-1, group))
        self.bits, self.symmetric, self.scale_dtype = bits, symmetric, scale_dtype
        self.v = torch.zeros_like(self.groups, requires_grad=True)
        self.alpha = torch.ones_like(self.groups[..., :1], requires_grad=True)
        self.beta = torch.ones_like(self.groups[..., :1], requires_grad=True)

    def weight(self) -> Tensor:
        high = self.groups.amax(-1, keepdim=True).clamp(min=0) * self.alpha
        low = self.groups.amin(-1, keepdim=True).clamp(max=0) * self.beta
        top, half = 2**self.bits - 1, 2 ** (self.bits - 1)
        # Symmetric is AutoRound's "full range": the longer side gets the extra step.
        s = -torch.where(high < -low, low, high) / half if self.symmetric else (high - low) / top
        s = straight_through(s, s.to(self.scale_dtype).to(s.dtype))
        z = half if self.symmetric else straight_through(-low / s, (-low / s).round())
        steps = self.groups / s + self.v
        codes = straight_through(steps, steps.round()) + z
        # A code on the grid's end is not clipped, so it passes its gradient on.
        codes = torch.where((codes < 0) | (codes > top), codes.detach().clamp(0, top), codes)
        return (s * (codes - z)).flatten(1)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Signed gradient descent."""
        for tuned, least, most in ((self.v, -0.5, 0.5), (self.alpha, 0, 1), (self.beta, 0, 1)):
            tuned.sub_(rate * tuned.grad.sign()).clamp_(least, most)
            tuned.grad = None


def signround(layers: dict[str, TunedRounding], loss_of, iters: int, rate: float):
    """Algorithm 1, with a rate that falls linearly. Gives the weights that had the least loss."""
    least, best = torch.inf, None
    for i in range(iters):
        weights = {name: layer.weight() for name, layer in layers.items()}
        loss = loss_of(weights)
        if loss < least:
            least, best = loss.item(), {name: weight.detach() for name, weight in weights.items()}
        loss.backward()
        for layer in layers.values():
            layer.step(rate * (1 - i / iters))
    return best

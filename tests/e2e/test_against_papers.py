"""Each method against paper_methods.py, on layer inputs that transformers computes.

Given bitpress's settings, a paper's algorithm must make the same choices but for ties. With the
paper's own settings it must not lose less.
"""

import copy

import numpy as np
import paper_methods as paper
import pytest
import torch
from torch_checkpoints import distance, load_model, load_tensors
from torch_loss import comparison, random_windows, write_ids

WINDOWS = random_windows(16, 32)
GROUP = 32
# A block's layers in the order in which it runs them; those of a stage share their inputs.
STAGES = [
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
]
LAYERS = [layer for stage in STAGES for layer in stage]
BLOCKS = ["model.layers.0", "model.layers.1"]
# bitpress multiplies activations in 16 bits, so choices this close may fall either way.
TIE = 0.01


@pytest.fixture(scope="module")
def source(tiny_model):
    return load_model(tiny_model("llama")).requires_grad_(False)


@pytest.fixture
def compress(bitpress, decode, tiny_model, tmp_path, out):
    """Calibrates on WINDOWS, and gives the decoded tensors."""

    def compress(command, method, *flags):
        text = write_ids(tmp_path / "ids.jsonl", WINDOWS)
        data = ("--calibration", text, "--samples", len(WINDOWS), "--context", WINDOWS.shape[1])
        if method == "gptq":
            data += ("--without", "builtin-text")
        bitpress.run(command, tiny_model("llama"), "-o", out, "--method", method, *data, *flags)
        return decode(out)

    return compress


def scheme(bits, symmetric):
    return ("--bits", bits, "--group-size", GROUP, *["--asym"] * (not symmetric))


def calls_of(model, names):
    """Each named module's arguments, keywords and output."""
    calls = {}
    hooks = [
        model.get_submodule(name).register_forward_hook(
            lambda _, *call, name=name: calls.update({name: call}), with_kwargs=True
        )
        for name in names
    ]
    model.base_model(WINDOWS, use_cache=False)
    for hook in hooks:
        hook.remove()
    return calls


def inputs_of(model, names):
    calls = calls_of(model, names)
    return {name: call[0][0].flatten(0, 1).double() for name, call in calls.items()}


def weight_of(model, name):
    return model.get_submodule(name).weight.double()


def with_layers(model, tensors, names):
    """A copy whose named layers have their weights from `tensors`."""
    model = copy.deepcopy(model)
    for name in names:
        model.get_submodule(name).weight.copy_(tensors[f"{name}.weight"])
    return model


def layers_and_inputs(source, ours):
    """As the papers go: each block is still whole when its inputs are taken, after our earlier
    ones. Taking ours keeps a tie in one block from spreading to the next."""
    model = source
    for block in BLOCKS:
        names = [f"{block}.{layer}" for layer in LAYERS]
        yield from inputs_of(model, names).items()
        model = with_layers(model, ours, names)


def token_weights(inputs, quantized=""):
    """bitpress caps each token's energy. In quantizing a layer that reads the residual stream, it
    counts a window's first token as a twentieth of the window."""
    energies = inputs.square().sum(1, keepdim=True)
    weights = (8 * energies.sort(0).values[len(energies) // 2] / energies).clamp(max=1)
    if quantized and not quantized.endswith(("o_proj", "down_proj")):
        weights[:: WINDOWS.shape[1]] *= WINDOWS.shape[1] / 20
    return weights.sqrt()


def our_hessian(inputs):
    """bitpress damps by the median of the diagonal, and far more than the papers."""
    tokens, columns = inputs.shape
    hessian = inputs.T @ inputs
    share = 0.3 + 0.4 * 4096 / (tokens + 4096) + 0.25 * columns / (tokens + columns)
    median = hessian.diag().sort().values[columns // 2]
    return hessian + torch.diag(1e-3 * hessian.diag() + share * median)


def first_differences(differs):
    """The row and column of each row's first True. What follows it in a sweep differs anyway."""
    rows = differs.any(1).nonzero()[:, 0]
    return rows, differs[rows].int().argmax(1)


def is_tie(scores):
    """For each run, whether its second and third least scores are as good as equal."""
    ranked = scores.sort().values
    return ranked[..., 2] < (1 + TIE) * ranked[..., 1]


@pytest.mark.parametrize("run", [4, 8, 16])
def test_wanda_has_the_papers_masks(compress, source, run):
    ours = compress("sparsify", "wanda", "--pattern", f"2:{run}")
    for name, inputs in layers_and_inputs(source, ours):
        expected, scores = paper.wanda(weight_of(source, name), inputs, run)
        differs = (ours[f"{name}.weight"] != expected).view(-1, run).any(1)
        assert is_tie(scores.view(-1, run)[differs]).all(), name


@pytest.mark.parametrize("run", [4, 8, 16])
def test_sparsegpt_has_the_papers_masks_and_weights(compress, source, run):
    ours = compress("sparsify", "sparsegpt", "--pattern", f"2:{run}")
    for name, inputs in layers_and_inputs(source, ours):
        order = torch.arange(inputs.shape[1]).flip(0)  # bitpress starts at the last column
        expected, saliency = paper.sparsegpt(
            weight_of(source, name), our_hessian(inputs * token_weights(inputs)), order, run
        )
        actual = ours[f"{name}.weight"]
        differs = ((actual == 0) != (expected == 0))[:, order].unflatten(1, (-1, run)).any(-1)
        assert is_tie(saliency[:, order].unflatten(1, (-1, run))[first_differences(differs)]).all()
        alike = ~differs.any(1)
        assert alike.float().mean() > 0.9, name
        assert distance(actual[alike], expected[alike]) < 1e-3, name


def stored_grid(tensors, name, bits):
    """Each weight's scale and zero point, from compressed-tensors' layout."""
    scales = tensors[f"{name}.weight_scale"].double()
    zeros = torch.full_like(scales, 2 ** (bits - 1))
    if (packed := tensors.get(f"{name}.weight_zero_point")) is not None:
        stream = np.unpackbits(packed.T.contiguous().numpy().view("u1"), 1, bitorder="little")
        fields = stream[:, : len(scales) * bits].reshape(len(stream), -1, bits)
        zeros = torch.tensor(fields @ 2.0 ** np.arange(bits)).T
    return scales.repeat_interleave(GROUP, 1), zeros.repeat_interleave(GROUP, 1)


def assert_gptq_codes(out, ours, name, weight, inputs, bits):
    """On the grid that bitpress stored, and with the strongest inputs first."""
    scales, zeros = stored_grid(load_tensors(out), name, bits)
    energies, order = inputs.square().sum(0).sort(descending=True)
    expected, unrounded = paper.gptq(weight, our_hessian(inputs), order, scales, zeros, bits)
    differs = (ours[f"{name}.weight"] / scales + zeros).round() != expected
    rows, places = first_differences(differs[:, order])
    is_halfway = (unrounded[rows, order[places]] % 1 - 0.5).abs() < TIE
    may_swap = ((energies / energies[places, None] - 1).abs() < 3e-4).sum(1) > 1
    assert (is_halfway | may_swap).all(), name
    assert differs.float().mean() < 0.01, name


@pytest.mark.parametrize(("bits", "symmetric"), [(4, True), (3, False), (2, True)])
@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage[0])
def test_gptq_has_the_papers_codes_where_nothing_before_is_compressed(
    compress, source, out, stage, bits, symmetric
):
    others = [BLOCKS[0], *(layer for layer in LAYERS if layer not in stage)]
    flags = [word for other in others for word in ("--ignore", other)]
    flags += ["--format", "compressed-tensors", *scheme(bits, symmetric)]
    ours = compress("quantize", "gptq", *flags)
    for name, inputs in inputs_of(source, [f"{BLOCKS[1]}.{layer}" for layer in stage]).items():
        weighed = inputs * token_weights(inputs, name)
        assert_gptq_codes(out, ours, name, weight_of(source, name), weighed, bits)


def test_gptq_rounds_the_weight_that_best_restores_the_sources_outputs(compress, source, out):
    """Beyond the paper: a ridge regression from our inputs to what our outputs lack, with the
    residual stream's lack for the layers that add to it. Few tokens earn it less trust."""
    ours = compress("quantize", "gptq", "--format", "compressed-tensors", *scheme(3, True))
    streams = {"self_attn.o_proj": "input_layernorm", "mlp.down_proj": "post_attention_layernorm"}
    model = source
    for block, layer in ((block, layer) for block in BLOCKS for layer in LAYERS):
        name, stream = f"{block}.{layer}", f"{block}.{streams.get(layer, layer)}"
        wanted, given = inputs_of(source, {name, stream}), inputs_of(model, {name, stream})
        weight, inputs = weight_of(source, name), given[name]
        lack = (wanted[name] - inputs) @ weight.T
        if layer in streams:
            lack += wanted[stream] - given[stream]
        weights = token_weights(inputs, name)
        inputs, lack = inputs * weights, lack * weights
        trust = len(inputs) / (len(inputs) + 3 * inputs.shape[1])
        weight = weight + trust * torch.linalg.solve(our_hessian(inputs), inputs.T @ lack).T
        assert_gptq_codes(out, ours, name, weight, inputs, 3)
        model = with_layers(model, ours, [name])


def tune_block(source, model, block, bits, symmetric, iters, rate):
    """SignRound's weights for a block of `model`, and the loss that they were tuned on."""
    wanted = calls_of(source, [block])[block][2]
    arguments, keywords, _ = calls_of(model, [block])[block]
    module = source.get_submodule(block)

    def loss_of(weights):
        output = torch.func.functional_call(module, weights, arguments, keywords)
        return (output - wanted)[:, :-1].square().mean()  # AutoRound masks each last token

    layers = {
        f"{layer}.weight": paper.TunedRounding(
            module.get_submodule(layer).weight, bits, GROUP, symmetric
        )
        for layer in LAYERS
    }
    return paper.signround(layers, loss_of, iters, rate), loss_of


def signround_pairs(compress, source, bits, symmetric, iters, rate):
    """For each block, our weights, the paper's and the loss. Each step takes every window."""
    tuning = ("--iters", iters, "--lr", rate, "--batch", len(WINDOWS))
    ours = compress("quantize", "signround", *scheme(bits, symmetric), *tuning)
    model = source
    for block in BLOCKS:
        expected, loss_of = tune_block(source, model, block, bits, symmetric, iters, rate)
        yield {name: ours[f"{block}.{name}"] for name in expected}, expected, loss_of
        model = with_layers(model, ours, [f"{block}.{layer}" for layer in LAYERS])


def share_equal(ours, expected):
    return torch.cat([(ours[name] == expected[name]).flatten() for name in ours]).float().mean()


@pytest.mark.parametrize(("bits", "symmetric"), [(4, True), (2, True), (3, False)])
@pytest.mark.parametrize(("steps", "least_share"), [(1, 0.999), (3, 0.9)])
def test_signround_takes_the_papers_steps(compress, source, bits, symmetric, steps, least_share):
    """A tie is a gradient so near zero that its sign is in doubt. It changes every gradient of the
    next step. Without any tuning, under half of the weights would be equal."""
    iters = steps + 1  # the last step's result is never measured, and so never kept
    for ours, expected, _ in signround_pairs(compress, source, bits, symmetric, iters, 0.03):
        assert share_equal(ours, expected) > least_share


@pytest.mark.parametrize(("bits", "symmetric"), [(4, True), (2, False)])
def test_signround_ends_with_the_papers_loss(compress, source, bits, symmetric):
    """Over many steps the ties send the two apart, to losses that differ by chance."""
    for ours, expected, loss_of in signround_pairs(compress, source, bits, symmetric, 50, 1 / 50):
        assert loss_of(ours) < 1.05 * loss_of(expected)


def by_the_paper(source, fit):
    """The model after `fit(weight, inputs)` of every layer, a block at a time."""
    model = copy.deepcopy(source)
    for block in BLOCKS:
        names = [f"{block}.{layer}" for layer in LAYERS]
        for name, inputs in inputs_of(model, names).items():
            model.get_submodule(name).weight.copy_(fit(weight_of(model, name), inputs))
    return model


def papers_gptq(bits, symmetric):
    def fit(weight, inputs):
        hessian = paper.damped_hessian(inputs)
        scales, zeros = paper.min_max_grid(weight, bits, GROUP, symmetric)
        order = hessian.diag().argsort(descending=True)
        return scales * (paper.gptq(weight, hessian, order, scales, zeros, bits)[0] - zeros)

    return fit


def papers_sparsegpt(run):
    def fit(weight, inputs):
        order = torch.arange(weight.shape[1])
        return paper.sparsegpt(weight, paper.damped_hessian(inputs), order, run)[0]

    return fit


@pytest.mark.parametrize(
    ("words", "fit"),
    [
        (("quantize", "gptq", *scheme(4, True)), papers_gptq(4, True)),
        (("quantize", "gptq", *scheme(3, False)), papers_gptq(3, False)),
        (("sparsify", "sparsegpt", "--pattern", "2:4"), papers_sparsegpt(4)),
        (("sparsify", "sparsegpt", "--pattern", "2:8"), papers_sparsegpt(8)),
    ],
    ids=["gptq-4", "gptq-3-asym", "sparsegpt-2:4", "sparsegpt-2:8"],
)
def test_our_settings_lose_no_more_than_the_papers_on_other_text(compress, source, words, fit):
    names = [f"{block}.{layer}" for block in BLOCKS for layer in LAYERS]
    models = with_layers(source, compress(*words), names), by_the_paper(source, fit)
    held_out = random_windows(64, 32, seed=1)
    ours, theirs = (comparison(model, source, held_out)["kl_mean"] for model in models)
    assert ours <= theirs

"""The numbers that `rtn` and `search` give on inputs that the golden sets lack."""

import numpy as np
import pytest
import synthetic
from autoround_reference import Scheme, read_layers, round_to_nearest
from checkpoints import digests, read_tensors

SCHEMES = [Scheme(bits, 64, sym) for bits in (2, 3, 4, 8) for sym in (True, False)]
METHODS = ["rtn", "search"]
MODULE = "model.layers.1.mlp.down_proj"


def assert_rounded_to_nearest(source, out, scheme):
    weights, layers = read_tensors(source), read_layers(out)
    assert layers
    for module, layer in layers.items():
        assert layer.equals(round_to_nearest(weights[f"{module}.weight"].array(), scheme)), module


@pytest.fixture(scope="module")
def wide_llama(tmp_path_factory):
    """Large enough for a tensor to be split among threads, with widths that leave odd ends."""
    model = synthetic.llama(hidden=576, intermediate=4288, heads=9, kv_heads=3, layers=1)
    return synthetic.write_checkpoint(tmp_path_factory.mktemp("wide"), model)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_rtn_follows_the_reference_for_every_source_type(bitpress, tmp_path, out, dtype, scheme):
    source = synthetic.write_checkpoint(tmp_path / "source", synthetic.llama(dtype=dtype))
    bitpress.quantize(source, out, "--method", "rtn", *scheme.flags)
    assert_rounded_to_nearest(source, out, scheme)


@pytest.mark.parametrize("scheme", [Scheme(3, 64), Scheme(4, 32, sym=False)], ids=str)
def test_rtn_follows_the_reference_on_large_tensors(bitpress, wide_llama, out, scheme):
    bitpress.quantize(wide_llama, out, "--method", "rtn", *scheme.flags, "--threads", 3)
    assert_rounded_to_nearest(wide_llama, out, scheme)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_search_stays_near_the_weights_and_does_not_shrink_them(bitpress, tmp_path, out, scheme):
    # With equal norm gains, no column has a claim to more care than another.
    model = synthetic.llama()
    gains = {name: np.ones(128, np.float32) for name in model.tensors if "norm" in name}
    source = synthetic.write_checkpoint(tmp_path / "source", model, values=gains)
    bitpress.quantize(source, out, "--method", "search", *scheme.flags)

    weights = read_tensors(source)
    for module, layer in read_layers(out).items():
        weight = weights[f"{module}.weight"].array()
        rtn_error = np.linalg.norm(round_to_nearest(weight, scheme).weight() - weight)
        error = layer.weight() - weight
        # Weight error is not the objective: that is the model's loss, in test_transformers.py.
        assert np.linalg.norm(error) <= rtn_error * 1.1, module
        assert abs(np.vdot(error, weight)) < 0.2 * np.linalg.norm(error) * np.linalg.norm(weight)


@pytest.mark.parametrize("flags", [[], ["--asym"]], ids=["sym", "asym"])
@pytest.mark.parametrize("method", METHODS)
def test_the_bytes_do_not_depend_on_threads(bitpress, wide_llama, tmp_path, method, flags):
    outputs = []
    for threads in (1, 2, 7):
        out = tmp_path / str(threads)
        bitpress.quantize(wide_llama, out, "--method", method, "--threads", threads, *flags)
        outputs.append(digests(out))
    assert outputs[0] == outputs[1] == outputs[2]


@pytest.mark.parametrize("flags", [[], ["--asym"]], ids=["sym", "asym"])
@pytest.mark.parametrize("method", METHODS)
def test_tiny_and_constant_groups_get_finite_scales(bitpress, tmp_path, out, method, flags):
    weight = np.zeros((128, 256), np.float32)
    weight[:5] = np.array([0, 1e-40, 1e-9, 0.5, -0.5], np.float32)[:, None]
    values = {
        f"{MODULE}.weight": weight,
        "model.layers.1.post_attention_layernorm.weight": np.zeros(128, np.float32),
    }
    source = synthetic.write_checkpoint(tmp_path / "source", synthetic.llama(), values=values)
    bitpress.quantize(source, out, "--method", method, *flags)

    layers = read_layers(out)
    assert all(np.isfinite(layer.scales).all() for layer in layers.values())
    decoded = layers[MODULE].weight()
    assert not decoded[weight == 0].any()
    np.testing.assert_allclose(decoded, weight, rtol=0.05, atol=1e-8)

    # A norm of zeros gives the columns after it no importance; they must still be rounded well.
    after_norm = "model.layers.1.mlp.up_proj"
    weight = read_tensors(source)[f"{after_norm}.weight"].array()
    assert np.linalg.norm(layers[after_norm].weight() - weight) < 0.15 * np.linalg.norm(weight)

"""`rtn` against the checkpoints that AutoRound itself made from the same source."""

import numpy as np
import pytest
from autoround_reference import Scheme, read_layers, round_to_nearest
from checkpoints import PACKED_PARTS, differing, manifest, read_json, read_tensors

SYMMETRIC = [
    Scheme(2, 64),
    Scheme(3, 128),
    Scheme(4, 32),
    Scheme(4, 64),
    Scheme(4, 128),
    Scheme(8, 128),
]
ASYMMETRIC = Scheme(4, 128, sym=False)
FORMAT_FIELDS = ("quant_method", "packing_format", "bits", "group_size", "sym", "data_type")


@pytest.fixture
def source(shared):
    return shared / "golden" / "llama-bf16"


@pytest.fixture
def golden(shared, scheme):
    return shared / "golden" / f"autoround-{scheme}"


def test_every_golden_set_is_tested(shared):
    sets = {folder.name for folder in (shared / "golden").glob("autoround-*")}
    assert sets == {f"autoround-{scheme}" for scheme in [*SYMMETRIC, ASYMMETRIC]}


@pytest.mark.parametrize("scheme", [*SYMMETRIC, ASYMMETRIC], ids=str)
def test_the_numpy_reference_agrees_with_autoround(source, golden, scheme):
    weights = read_tensors(source)
    for module, layer in read_layers(golden).items():
        ours = round_to_nearest(weights[f"{module}.weight"].array(), scheme)
        assert np.array_equal(ours.codes, layer.codes), module
        assert np.array_equal(ours.scales, layer.scales), module
        assert not scheme.sym or np.array_equal(ours.zero_points, layer.zero_points), module


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("scheme", SYMMETRIC, ids=str)
def test_rtn_gives_autorounds_tensors(bitpress, source, golden, out, scheme, threads):
    bitpress.quantize(source, out, "--method", "rtn", *scheme.flags, "--threads", threads)

    expected = read_tensors(golden)
    if scheme.bits == 3:  # This set has its untouched tensors widened to f32.
        expected |= {name: t for name, t in read_tensors(source).items() if name in expected}
    assert differing(read_tensors(out), expected) == []


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("scheme", [ASYMMETRIC], ids=str)
def test_asymmetric_rtn_gives_autorounds_codes_and_scales_with_true_zero_points(
    bitpress, source, golden, out, scheme, threads
):
    bitpress.quantize(source, out, "--method", "rtn", *scheme.flags, "--threads", threads)

    # AutoRound stores its zero points less one, under a packing whose loader does not add it back.
    wrong = differing(read_tensors(out), read_tensors(golden))
    assert [name for name in wrong if not name.endswith(".qzeros")] == []
    weights = read_tensors(source)
    for module, layer in read_layers(out).items():
        assert layer.equals(round_to_nearest(weights[f"{module}.weight"].array(), scheme)), module


@pytest.mark.parametrize("scheme", [*SYMMETRIC, ASYMMETRIC], ids=str)
def test_the_config_describes_the_format_as_autoround_does(bitpress, source, golden, out, scheme):
    bitpress.quantize(source, out, "--method", "rtn", *scheme.flags)

    ours, theirs = manifest(out), manifest(golden)
    assert [ours[field] for field in FORMAT_FIELDS] == [theirs[field] for field in FORMAT_FIELDS]
    assert read_json(out / "quantization_config.json") == ours
    source_config = read_json(source / "config.json")
    assert read_json(out / "config.json") == source_config | {"quantization_config": ours}


@pytest.mark.parametrize("scheme", SYMMETRIC, ids=str)
def test_autorounds_checkpoints_are_read(bitpress, golden, out, scheme):
    assert bitpress.json("inspect", golden)["format"] == "auto-round"
    assert bitpress.json("verify", golden)["ok"]

    bitpress.dequantize(golden, out, "--dtype", "f32")
    tensors = read_tensors(out)
    assert not [name for name in tensors if name.endswith(PACKED_PARTS)]
    for module, layer in read_layers(golden).items():
        assert np.array_equal(tensors[f"{module}.weight"].array(), layer.weight()), module

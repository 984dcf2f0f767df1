"""More synthetic models, with the names of the families that the formats were made for."""

import synthetic
from synthetic import Model, Tensor


def with_shapes(model: Model, shapes: dict[str, tuple[int, ...]], **config) -> Model:
    extra = {name: Tensor("BF16", shape) for name, shape in shapes.items()}
    return Model(model.config | config, model.tensors | extra)


def without(model: Model, part: str) -> Model:
    return Model(model.config, {n: t for n, t in model.tensors.items() if part not in n})


def qwen3_5_4b() -> Model:
    """The shapes of Qwen/Qwen3.5-4B, but for a small vision tower."""
    return synthetic.qwen3_5(
        hidden=2560,
        intermediate=9216,
        layers=32,
        heads=16,
        kv_heads=4,
        head_dim=256,
        linear_head_dim=128,
        vocab=248320,
        tied=True,
    )


def qwen3(**sizes) -> Model:
    llama = synthetic.llama(**sizes)
    norms = {
        f"model.layers.{layer}.self_attn.{norm}.weight": (llama.config["head_dim"],)
        for layer in range(llama.config["num_hidden_layers"])
        for norm in ("q_norm", "k_norm")
    }
    return with_shapes(llama, norms, model_type="qwen3", architectures=["Qwen3ForCausalLM"])


def qwen3_vl_32b() -> Model:
    """The names of Qwen3-VL-32B, at tiny widths."""
    text = qwen3(hidden=32, intermediate=64, layers=64)
    tensors = {n.replace("model.", "model.language_model."): t for n, t in text.tensors.items()}
    tensors |= {n: t for n, t in synthetic.qwen3_5().tensors.items() if ".visual." in n}
    merger = {"model.visual.deepstack_merger_list.0.linear_fc1.weight": (32, 32)}
    return with_shapes(
        Model({"model_type": "qwen3_vl", "text_config": text.config}, tensors), merger
    )


def qwen3_moe(*, fused: bool, transposed: bool = False, width: int = 256) -> Model:
    """Two layers of four experts. Fused ones are [expert, out, in] unless `transposed`."""
    hidden, experts = 128, 4
    shapes: dict[str, tuple[int, ...]] = {}
    for mlp in ("model.layers.0.mlp", "model.layers.1.mlp"):
        shapes[f"{mlp}.gate.weight"] = (experts, hidden)
        if fused:
            step = -1 if transposed else 1
            shapes[f"{mlp}.experts.gate_up_proj"] = (experts, *(2 * width, hidden)[::step])
            shapes[f"{mlp}.experts.down_proj"] = (experts, *(hidden, width)[::step])
            continue
        for expert in range(experts):
            shapes[f"{mlp}.experts.{expert}.gate_proj.weight"] = (width, hidden)
            shapes[f"{mlp}.experts.{expert}.up_proj.weight"] = (width, hidden)
            shapes[f"{mlp}.experts.{expert}.down_proj.weight"] = (hidden, width)
    return with_shapes(
        without(qwen3(), ".mlp."),
        shapes,
        model_type="qwen3_moe",
        architectures=["Qwen3MoeForCausalLM"],
        num_experts=experts,
        num_experts_per_tok=2,
        moe_intermediate_size=width,
        norm_topk_prob=True,
    )


ADALN = {
    "transformer_blocks.0.adaln_proj.linear",
    "transformer_blocks.0.norm1.linear",
    "blocks.0.adaln_proj.linear",
    "final_layer.adaln_proj.linear",
    "norm_out.linear",
}
DIFFUSION_LINEARS = {
    "transformer_blocks.0.attn.to_q",
    "transformer_blocks.0.attn.to_out.0",
    "transformer_blocks.0.ff.net.0.proj",
    "transformer_blocks.0.ff.net.2",
}


def diffusion_transformer() -> Model:
    """AdaLN layers under both their native names and diffusers'."""
    shapes: dict[str, tuple[int, ...]] = {}
    for module in sorted(ADALN | DIFFUSION_LINEARS | {"proj_out"}):
        shapes |= {f"{module}.weight": (96, 32), f"{module}.bias": (96,)}
    return with_shapes(Model({"_class_name": "Transformer3DModel"}, {}), shapes)

"""Turns a model's weights into a quantised ONNX graph, with numpy alone and one tensor in memory at a time."""

import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from logos.models.local.progress import Pulse, progress
from logos.models.local.weights import Config, Weights, control_tokens, read_config

BLOCK = 32  # Weights that share a scale.
LARGE = 10**9  # Parameters. Smaller models lose too much at 4 bits, and get 8.
CONTRIB = "com.microsoft"
DATA = "weights.bin"


def quantise(matrix: NDArray[np.float32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Packed levels and a scale for each block. The largest weight takes the lowest level, exactly."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    zero = 2 ** (bits - 1)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -zero
    scales[scales == 0] = 1
    levels = (np.rint(blocks / scales) + zero).clip(0, 2 * zero - 1).astype(np.uint8)
    if bits == 4:
        levels = levels[..., ::2] | levels[..., 1::2] << 4
    return levels, scales[..., 0]


class OnnxGraph:
    """A graph being built. Its large constants go straight to `data`."""

    def __init__(self, config: Config, weights: Weights, data: BinaryIO) -> None:
        self.config, self.weights, self.data = config, weights, data
        self.bits = 4 if weights.parameters > LARGE else 8
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        rates = config.rope_base ** -(np.arange(0, config.head_size, 2) / config.head_size)
        angles = np.outer(np.arange(config.max_position_embeddings), rates)
        self.rotation = [self.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    def constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        if value.size == 1:  # Shape inference must be able to read an index.
            self.constants.append(numpy_helper.from_array(value, name))
            return name
        self.data.write(bytes(-self.data.tell() % 2**16))  # Aligned, so that it can be mapped.
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = TensorProto(name=name, dims=value.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
        for key, place in {"location": DATA, "offset": self.data.tell(), "length": value.nbytes}.items():
            tensor.external_data.add(key=key, value=str(place))
        self.data.write(value.tobytes())
        self.constants.append(tensor)
        return name

    def node(self, kind: str, *inputs: str, also: tuple[str, ...] = (), **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output, *also], **attributes))
        return output

    def linear(self, x: str, *layers: str, bits: int | None = None) -> str:
        """`x` times the layers' matrices, side by side."""
        matrix = np.concatenate([self.weights[layer] for layer in layers])
        bits = bits or self.bits
        levels, scales = quantise(matrix, bits)
        inputs = x, self.constant(levels), self.constant(scales)
        shape = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": bits, "block_size": BLOCK}
        # Level 4 multiplies in 8-bit integers, the quickest on a CPU.
        return self.node("MatMulNBits", *inputs, domain=CONTRIB, accuracy_level=4, also=(), **shape)

    def norm(self, x: str, layer: str) -> str:
        gain = self.constant(self.weights[layer])
        return self.node("SimplifiedLayerNormalization", x, gain, epsilon=self.config.rms_norm_eps, axis=-1)

    def block(self, x: str, index: int) -> str:
        at = f"model.layers.{index}"
        normed = self.norm(x, f"{at}.input_layernorm")
        packed = self.linear(normed, *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        attended = self.node(
            "GroupQueryAttention",
            *(packed, "", "", f"past_k{index}", f"past_v{index}", "last", "length", *self.rotation),
            also=(f"present_k{index}", f"present_v{index}"),
            domain=CONTRIB,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
            do_rotary=1,
        )
        x = self.node("Add", x, self.linear(attended, f"{at}.self_attn.o_proj"))
        normed = self.norm(x, f"{at}.post_attention_layernorm")
        gate = self.linear(normed, f"{at}.mlp.gate_proj")
        gate = self.node("Mul", gate, self.node("Sigmoid", gate))
        hidden = self.node("Mul", gate, self.linear(normed, f"{at}.mlp.up_proj"))
        return self.node("Add", x, self.linear(hidden, f"{at}.mlp.down_proj"))

    def embed(self) -> str:
        table = self.constant(self.weights["model.embed_tokens"].astype(np.float16))
        return self.node("Cast", self.node("Gather", table, "tokens"), to=TensorProto.FLOAT)

    def finish(self, x: str) -> onnx.ModelProto:
        """Add the output head, for the last position only, and name the inputs and outputs."""
        config, value = self.config, helper.make_tensor_value_info
        last = self.norm(self.node("Gather", x, self.constant(np.array([-1])), axis=1), "model.norm")
        logits = self.linear(last, "model.embed_tokens" if config.tie_word_embeddings else "lm_head", bits=8)
        self.nodes.append(helper.make_node("Identity", [logits], ["logits"]))
        inputs = [
            value("tokens", TensorProto.INT64, [1, "new"]),
            value("last", TensorProto.INT32, [1]),
            value("length", TensorProto.INT32, []),
        ]
        outputs = [value("logits", TensorProto.FLOAT, None)]
        for side, tense in ((inputs, "past"), (outputs, "present")):
            shape: list[int | str] = [1, config.num_key_value_heads, tense, config.head_size]
            for index in range(config.num_hidden_layers):
                side += [value(f"{tense}_{part}{index}", TensorProto.FLOAT, shape) for part in "kv"]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def convert(source: Path, target: Path, pulse: Pulse) -> None:
    """Write all that the engine needs into the folder `target`."""
    config = read_config(source)
    control_tokens(source)
    layers = config.num_hidden_layers
    with (target / DATA).open("wb") as data, progress("Converting", layers + 1, pulse) as report:
        graph = OnnxGraph(config, Weights(source), data)
        x = graph.embed()
        for index in range(layers):
            x = graph.block(x, index)
            report(index + 1)
        onnx.save(graph.finish(x), target / "model.onnx")
        report(layers + 1)
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(source / name, target / name)

"""Turns a model's weights into a quantised ONNX graph, with numpy alone and one tensor in memory at a time."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from logos.models.local.weights import Config, Wait, Weights, control_tokens, read_config

BLOCK = 32  # Weights that share a scale.
BATCH = 2048  # Blocks quantised at once: few enough to stay in the processor's cache.
LARGE = 10**9  # Parameters. Smaller models lose too much at 4 bits, and get 8.
CONTRIB = "com.microsoft"
DATA = "weights.bin"


def quantise(matrix: NDArray[np.float32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Packed levels and a scale for each block. The largest weight takes the lowest level, exactly."""
    blocks, zero = matrix.reshape(-1, BLOCK), 2 ** (bits - 1)
    packed, scales = np.empty((len(blocks), BLOCK * bits // 8), np.uint8), np.empty(len(blocks), np.float32)
    for start in range(0, len(blocks), BATCH):
        batch = blocks[start : start + BATCH]
        largest = np.abs(batch).view(np.int32).argmax(-1)  # Integers sort the same way, and sooner.
        scale = batch[np.arange(len(batch)), largest] / -zero
        scale[scale == 0] = 1
        levels = (np.rint(batch / scale[:, None]) + zero).clip(0, 2 * zero - 1).astype(np.uint8)
        if bits == 4:
            pairs = levels.view("<u2")
            levels = (pairs | pairs >> 4).astype(np.uint8)
        packed[start : start + BATCH], scales[start : start + BATCH] = levels, scale
    return packed.reshape(len(matrix), -1, packed.shape[1]), scales.reshape(len(matrix), -1)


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
        self.data.write(value.data)
        self.constants.append(tensor)
        return name

    def node(self, kind: str, *inputs: str, output: str = "", also: tuple[str, ...] = (), **attributes: Any) -> str:
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output, *also], **attributes))
        return output

    def linear(self, x: str, *layers: str, bits: int | None = None) -> str:
        """`x` times the layers' matrices, side by side."""
        bits = bits or self.bits
        parts = [quantise(self.weights[layer], bits) for layer in layers]
        levels, scales = (np.concatenate(part) for part in zip(*parts, strict=True))
        inputs = x, self.constant(levels), self.constant(scales)
        shape: dict[str, Any] = {"N": len(scales), "K": scales.shape[1] * BLOCK, "bits": bits, "block_size": BLOCK}
        # Level 4 multiplies in 8-bit integers, the quickest on a CPU.
        return self.node("MatMulNBits", *inputs, domain=CONTRIB, accuracy_level=4, **shape)

    def norm(self, x: str, layer: str) -> str:
        gain = self.constant(self.weights[layer])
        return self.node("SimplifiedLayerNormalization", x, gain, epsilon=self.config.rms_norm_eps, axis=-1)

    def block(self, index: int) -> None:
        """Blocks are joined by name, and onnxruntime sorts the nodes, so they may be added in any order."""
        x, at = f"state{index}", f"model.layers.{index}"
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
        self.node("Add", x, self.linear(hidden, f"{at}.mlp.down_proj"), output=f"state{index + 1}")

    def embed(self) -> None:
        table = self.constant(self.weights["model.embed_tokens"].astype(np.float16))
        self.node("Cast", self.node("Gather", table, "tokens"), output="state0", to=TensorProto.FLOAT)

    def finish(self) -> onnx.ModelProto:
        """Add the output head, for the last position only, and name the inputs and outputs."""
        config, value = self.config, helper.make_tensor_value_info
        x = f"state{config.num_hidden_layers}"
        last = self.norm(self.node("Gather", x, self.constant(np.array([-1])), axis=1), "model.norm")
        logits = self.linear(last, "model.embed_tokens" if config.tie_word_embeddings else "lm_head", bits=8)
        self.node("Identity", logits, output="logits")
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


def convert(source: Path, target: Path, wait: Wait) -> Iterator[int]:
    """Write all that the engine needs into the folder `target`, and yield the percentage done along the way."""
    config = read_config(source)
    control_tokens(source)
    weights = Weights(source, wait)
    # The order in which a download brings them: layer 10 is stored before layer 2.
    layers = sorted(range(config.num_hidden_layers), key=lambda n: weights.place(f"model.layers.{n}.input_layernorm"))
    with (target / DATA).open("wb") as data:
        graph = OnnxGraph(config, weights, data)
        graph.embed()
        for done, index in enumerate(layers, 1):
            graph.block(index)
            yield 100 * done // (len(layers) + 1)
        onnx.save(graph.finish(), target / "model.onnx")
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(source / name, target / name)

"""Reads a Llama-shaped model in the Hugging Face layout, and refuses any other kind."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from logos.events.decoding import text_of
from logos.events.errors import UsageError
from logos.tools import ModelError

START, END = "<|im_start|>", "<|im_end|>"
FAMILY = "The embedded engine runs Llama-shaped ChatML models, such as HuggingFaceTB/SmolLM2-360M-Instruct."
STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}

Wait = Callable[[Path, int], None]
"""Returns when a file has that many bytes, or will get no more."""


class Config(msgspec.Struct, kw_only=True):
    """What the engine needs of config.json. A `Literal` is the only value that it implements."""

    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    max_position_embeddings: int
    vocab_size: int
    rms_norm_eps: float
    rope_theta: float = 10_000.0
    rope_parameters: dict[str, Any] | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    hidden_act: Literal["silu"] = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_scaling: None = None
    quantization_config: None = None

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope_base(self) -> float:
        return float((self.rope_parameters or {}).get("rope_theta", self.rope_theta))


def read_text(folder: Path, name: str) -> str:
    return text_of((folder / name).read_bytes(), name)


def read_config(folder: Path) -> Config:
    """The configuration of the model in `folder`, if the engine can run it. Needs no weights."""
    try:
        raw = msgspec.json.decode(read_text(folder, "config.json"), type=dict[str, Any])
        if raw.get("model_type") != "llama":
            raise ValueError(f"its architecture is {raw.get('model_type')!r}")
        config = msgspec.convert({"num_key_value_heads": raw.get("num_attention_heads"), **raw}, Config)
        if config.attention_bias or config.mlp_bias:
            raise ValueError("its layers have biases")
        if (config.rope_parameters or {}).get("rope_type", "default") != "default":
            raise ValueError("it scales its positions")
    except (OSError, UsageError, msgspec.DecodeError) as error:
        cause = str(error).replace("`$.", "`").rstrip(".")
        raise ModelError(f"This model's config.json cannot be used: {cause}. {FAMILY}") from None
    except ValueError as error:
        raise ModelError(f"This model is not supported: {error}. {FAMILY}") from None
    return config


def control_tokens(folder: Path) -> tuple[int, int]:
    """The ids that open and close a message."""
    try:
        added = json.loads(read_text(folder, "tokenizer.json"))["added_tokens"]
        ids = {token["content"]: token["id"] for token in added if token["special"]}
        return ids[START], ids[END]
    except (OSError, UsageError, ValueError, KeyError, TypeError):
        raise ModelError(f"This model has no tokenizer.json with ChatML's tokens. {FAMILY}") from None


class Weights:
    """The tensors in a folder's safetensors files, read one at a time. numpy itself has no bfloat16."""

    def __init__(self, folder: Path, wait: Wait) -> None:
        self._wait = wait
        self._index: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for path in sorted(folder.glob("*.safetensors")):
            wait(path, 8)
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                wait(path, 8 + length)
                if length > path.stat().st_size:
                    raise ValueError(f"{path.name} is not a safetensors file")
                header = json.loads(file.read(length))
            header.pop("__metadata__", None)
            self._index |= {name: (path, 8 + length, entry) for name, entry in header.items()}
        self.parameters = sum(int(np.prod(entry["shape"])) for _, _, entry in self._index.values())

    def place(self, layer: str) -> tuple[Path, int]:
        """The file that holds a layer, and where in it the layer begins."""
        if f"{layer}.weight" not in self._index:
            raise ValueError(f"no safetensors file holds {layer}.weight")
        path, start, entry = self._index[f"{layer}.weight"]
        return path, start + entry["data_offsets"][0]

    def __getitem__(self, layer: str) -> NDArray[np.float32]:
        path, offset = self.place(layer)
        _, _, entry = self._index[f"{layer}.weight"]
        if entry["dtype"] not in STORED_AS:
            raise ValueError(f"{layer} is stored as {entry['dtype']}")
        count, kind = int(np.prod(entry["shape"])), np.dtype(STORED_AS[entry["dtype"]])
        self._wait(path, offset + count * kind.itemsize)
        values = np.fromfile(path, kind, count, offset=offset)
        if values.size < count:
            raise ValueError(f"{path.name} is cut short")
        if entry["dtype"] == "BF16":  # The upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(entry["shape"])

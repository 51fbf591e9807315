"""Runs a converted model: greedy decoding under a grammar, reusing the work done on an earlier prompt."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from logos.models.local.picking import pick
from logos.models.local.progress import Pulse
from logos.models.local.weights import control_tokens, read_config, read_text
from logos.tools import ModelError

CHUNK = 128  # Tokens read between two chances to stop.
GROWTH = 1024  # Tokens. The key/value cache of the default model takes 0.4 MB for each.


class LoadedModel:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, read_config(folder)
        self.start, self.end = control_tokens(folder)
        vocabulary = read_text(folder, "tokenizer.json")
        self.tokenizer = LLTokenizer(vocabulary, n_vocab=self.config.vocab_size, eos_token=self.end)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Threads that spin while they wait starve each other on a busy machine.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])

    def encode(self, text: str) -> list[int]:
        """Tokens for plain text. Text that spells a control token stays text."""
        tokens = []
        for token in self.tokenizer.tokenize_str(text):
            if self.tokenizer.is_special_token(token):
                for letter in self.tokenizer.decode_str([token]):
                    tokens += self.tokenizer.tokenize_str(letter)
            else:
                tokens.append(token)
        return tokens


class Decoder:
    """One line of thought: it remembers the last prompt, and reads only where the next one differs."""

    def __init__(self, engine: LoadedModel) -> None:
        self.engine = engine
        self._binding = engine.session.io_binding()
        self._binding.bind_output("logits")
        self._cache: dict[str, NDArray[np.float32]] = {}
        self._capacity = 0
        self._seen: list[int] = []  # The tokens whose keys and values are in the cache.
        self._logits = np.zeros(0, np.float32)  # For the token after those.

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens need not be read again."""
        same = [old == new for old, new in zip(self._seen, tokens, strict=False)]
        shared = [*same, False].index(False)
        # Scores are kept only for the last token seen, so an earlier end is read again.
        return shared if shared == len(self._seen) else min(shared, len(tokens) - 1)

    def logits(self, tokens: Sequence[int], pulse: Pulse) -> NDArray[np.float32]:
        """The score of each token that could follow `tokens`."""
        del self._seen[self.known(tokens) :]
        self._reserve(len(tokens))
        while new := tokens[len(self._seen) : len(self._seen) + CHUNK]:
            length = len(self._seen) + len(new)
            feed = {
                "tokens": np.array([new], np.int64),
                "last": np.array([length - 1], np.int32),
                "length": np.array(length, np.int32),
            }
            for name, value in feed.items():
                self._binding.bind_cpu_input(name, value)
            self.engine.session.run_with_iobinding(self._binding)
            self._logits = self._binding.get_outputs()[0].numpy().flatten()
            self._seen += new
            pulse()
        return self._logits

    def generate(self, prompt: Sequence[int], grammar: str, source: str, pulse: Pulse) -> Iterator[int]:
        """The likeliest tokens that `grammar` allows, until the message ends. See `pick` for `source`."""
        matcher = LLMatcher(self.engine.tokenizer, grammar, log_level=0)
        tokens = list(prompt)
        while not matcher.is_stopped():
            # Tokens that the grammar leaves no choice about are read in one pass.
            chosen = matcher.compute_ff_tokens()
            if not chosen:
                allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: self.engine.config.vocab_size]
                scores = np.where(allowed, self.logits(tokens, pulse), -np.inf)
                chosen = [pick(scores, tokens[len(prompt) :], source, self.engine.tokenizer.decode_str)]
            if chosen == [self.engine.end]:
                break
            matcher.consume_tokens(chosen)
            tokens += chosen
            yield from chosen
        if matcher.is_error():
            problem = matcher.get_error().partition("\n")[0]
            raise ModelError(f"The embedded model could not follow a schema: {problem}. Simplify the schema.")

    def state(self, length: int) -> NDArray[np.float32]:
        """The keys and values of the first `length` tokens seen."""
        return np.stack([buffer[:, :, :length] for buffer in self._cache.values()])

    def restore(self, tokens: Sequence[int], state: NDArray[np.float32]) -> None:
        """Take `state` for the work of reading `tokens`. The next prompt must be longer than they are."""
        self._seen = []
        self._reserve(len(tokens))
        for buffer, saved in zip(self._cache.values(), state, strict=True):
            buffer[:, :, : len(tokens)] = saved
        self._seen = list(tokens)

    def _reserve(self, length: int) -> None:
        """Grow the cache. Each buffer is both input and output, so that a step copies nothing."""
        if length <= self._capacity:
            return
        config, kept = self.engine.config, len(self._seen)
        capacity = -(-length // GROWTH) * GROWTH
        for name in (f"{part}{index}" for index in range(config.num_hidden_layers) for part in "kv"):
            buffer = np.zeros((1, config.num_key_value_heads, capacity, config.head_size), np.float32)
            if kept:
                buffer[:, :, :kept] = self._cache[name][:, :, :kept]
            value = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
            self._binding.bind_ortvalue_input(f"past_{name}", value)
            self._binding.bind_ortvalue_output(f"present_{name}", value)
            self._cache[name] = buffer
        self._capacity = capacity

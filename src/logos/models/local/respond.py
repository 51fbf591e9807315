"""One reply: decide between a call and an answer, then write it under a grammar."""

import codecs
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence

from logos.events.messages import Message, Reply, Request, ToolCall, Usage
from logos.events.values import clip
from logos.models.local import grammar, openings, prompt
from logos.models.local.engine import Decoder
from logos.models.local.limits import MAX_OUTPUT, WINDOW
from logos.models.local.progress import say
from logos.models.local.prompt import Block, Turn
from logos.tools import ModelError

# The leads, in logits, by which the model must prefer to use no tools, and to stop using them.
# It leans towards both. They were set on bench/local_model_dev.toml.
PLAIN_LEAD, DONE_LEAD = 0.1, 2.0
# Ever shorter limits on a tool's result, in characters, tried until the latest turn fits.
RESULT_CHARS = (64_000, 24_000, 16_000, 12_000, 8_000, 4_000, 2_000, 1_000, 500, 250)
MAX_FAILURES = 3  # Calls that fail in a row before the model must answer.
TASK_CHARS = 400
WORD = re.compile("[a-z]+")
LABEL_TOKENS = 32  # Room for what is added to a prompt between the model's own words.


class Responder:
    def __init__(
        self, chat: Decoder, sheet: Decoder, messages: Sequence[Message], request: Request, stream: Callable[..., None]
    ) -> None:
        self.chat, self.sheet, self.request, self.stream = chat, sheet, request, stream
        self.engine = chat.engine
        self.window = min(WINDOW, self.engine.config.max_position_embeddings)
        self.max_output = min(MAX_OUTPUT, self.window // 4)
        self.instructions, self.turns = prompt.read(messages)
        self.turn = self.turns[-1]
        self.usage = Usage()
        output = request.output
        self.form = "" if output is None else f"Answer as JSON of the shape {prompt.shape(output, output)}"

    def reply(self) -> Reply:
        reply = (self.request.tools and self.work()) or self.talk()
        reply.usage = self.usage
        return reply

    def talk(self) -> Reply:
        """An answer in a plain chat."""
        opening = self.encode(prompt.chat_opening(self.instructions))
        form = [Block("user", self.form)] if self.form else []
        cue = self.encode([*form, Block("assistant", "")], close=False)
        tokens = self.fit(opening, prompt.chat_turn, len(cue), close=True) + cue
        self.count(self.chat, tokens)
        return self.answer(self.chat, tokens)

    def work(self) -> Reply | None:
        """The worksheet's next call or its answer, or None if the task needs no tool."""
        encode, steps = self.engine.encode, self.turn.steps
        opening = self.encode(prompt.sheet_opening(self.instructions, self.request.tools))
        # The task is said again before the answer, or the results would crowd it out.
        task = prompt.flat(clip(self.turn.task, TASK_CHARS))
        closing = encode(f" answer.\nQuestion: {task}\n{self.form or 'Answer'}:")
        tokens = self.fit(opening, prompt.sheet_turn, len(closing), close=False)
        tokens += encode("\nNext:" if steps else "\nSource:")
        openings.recall(self.sheet, opening)
        self.count(self.sheet, tokens)
        self.sheet.logits(tokens, self.stream)
        openings.keep(self.sheet, opening)
        if not steps:
            if self.lead(tokens, " common", over=" tools") > PLAIN_LEAD:
                return None
            return self.call(tokens + encode(" tools\nPlan:"), "Plan:")
        stuck = sum(step.failed for step in steps[-MAX_FAILURES:]) == MAX_FAILURES
        if not stuck and self.lead(tokens, " answer") < DONE_LEAD and (reply := self.call(tokens, "Next:")):
            return reply
        tokens += closing
        # Left to itself, the model reports success after an error.
        return self.answer(self.sheet, tokens, "I could not" * (steps[-1].failed and not self.form))

    def lead(self, tokens: list[int], word: str, over: str = "") -> float:
        """How much the model prefers to go on with `word` than with `over`, or else with any other."""
        scores = self.sheet.logits(tokens, self.stream).copy()
        first = self.engine.encode(word)[0]
        score, scores[first] = scores[first], scores.min()
        return float(score - (scores[self.engine.encode(over)[0]] if over else scores.max()))

    def call(self, tokens: list[int], label: str) -> Reply | None:
        """A line of thought and the call that follows from it, unless the model has no new call to make."""
        note = "".join(self.write(self.sheet, tokens, grammar.note([tool.name for tool in self.request.tools])))
        if note.strip() == "answer.":
            return None
        tokens = tokens + self.engine.encode(note)
        offers = {f"Call: {tool.name}": tool for tool in self.request.tools}
        named = "".join(self.write(self.sheet, tokens, grammar.names(list(offers))))
        named = named.partition("(")[0]
        if not (tool := offers.get(named)):
            raise self.too_long("call")
        tokens += self.engine.encode(named)
        rules = grammar.value(tool.schema, {"type": "object"}, "(", ")\n")
        source = "\n".join([self.turn.task, *(step.result for step in self.turn.steps)])
        written = "".join(self.write(self.sheet, tokens, rules, source))
        if not written.endswith(")\n"):
            raise self.too_long(f"call to {tool.name}")
        call = ToolCall(tool.name, json.loads(written[1:-2]))
        return None if self.echoes(call, note) else Reply(f"{label} {note.strip()}", [call])

    def echoes(self, call: ToolCall, note: str) -> bool:
        """Whether a call is a mere repeat, which is what a small model makes when it has nothing to do.

        A call from an earlier turn may be made again, if the model's note has a word of the tool's name.
        """
        named = set(WORD.findall(call.name.lower())) & set(WORD.findall(note.lower()))
        steps = [step for turn in ([self.turn] if named else self.turns) for step in turn.steps]
        return any((step.call.name, step.call.args) == (call.name, call.args) for step in steps)

    def answer(self, decoder: Decoder, tokens: list[int], text: str = "") -> Reply:
        """The final answer, which begins with `text`."""
        rules = grammar.REPORT if decoder is self.sheet else grammar.TEXT
        if self.request.output is not None:
            rules = grammar.value(self.request.output, {}, before=" " * (decoder is self.sheet))
        if text:
            tokens = tokens + self.engine.encode(f" {text}")
            self.stream(text)
        for piece in self.write(decoder, tokens, rules):
            shown = piece if text else piece.lstrip()
            self.stream(shown)
            text += shown
        if self.usage.output >= self.max_output:
            if self.form:
                raise self.too_long("answer")
            note = f"\n[Cut off at {self.max_output:,} tokens.]"
            self.stream(note)
            text += note
        return Reply(text.rstrip())

    def write(self, decoder: Decoder, tokens: list[int], rules: str, source: str = "") -> Iterator[str]:
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")  # A token may hold part of a character.
        room = self.max_output - self.usage.output
        for token in itertools.islice(decoder.generate(tokens, rules, source, self.stream), room):
            self.usage.output += 1
            yield utf8.decode(self.engine.tokenizer.decode_bytes([token]))

    def count(self, decoder: Decoder, tokens: list[int]) -> None:
        self.usage.input += len(tokens)
        self.usage.cached += decoder.known(tokens)

    def encode(self, blocks: Sequence[Block], close: bool = True) -> list[int]:
        """Control tokens come from here alone, never from a block's text. The last block may stay open."""
        engine, tokens = self.engine, []
        ending = [engine.end, *engine.encode("\n")]
        for role, text in blocks:
            tokens += [engine.start, *engine.encode(f"{role}\n"), *engine.encode(text), *ending]
        return tokens if close else tokens[: -len(ending)]

    def fit(self, head: list[int], lay_out: Callable[[Turn, int], list[Block]], reserve: int, close: bool) -> list[int]:
        """The prompt. Where it is too long, the earliest turns go first, and then the middles of results."""
        room = self.window - self.max_output - LABEL_TOKENS - reserve - len(head)
        for limit in RESULT_CHARS:
            kept = self.encode(lay_out(self.turn, limit), close)
            if len(kept) <= room:
                break
        else:
            raise ModelError(
                f"The instructions, tools and latest turn take {len(head) + len(kept):,} tokens, and the "
                f"embedded model has room for {len(head) + room:,}. Shorten them, or use a larger model."
            )
        earlier = self.turns[:-1]
        while earlier and len(longer := self.encode(lay_out(earlier[-1], limit)) + kept) <= room:
            kept = longer
            earlier.pop()
        if earlier or any(len(step.result) > limit for step in self.turn.steps):
            say(f"The conversation exceeds the model's {self.window:,} tokens, so it sees only a part.")
        return head + kept

    def too_long(self, what: str) -> ModelError:
        return ModelError(
            f"The embedded model's {what} did not end within {self.max_output:,} tokens. "
            "Ask for less at a time, or use a larger model."
        )

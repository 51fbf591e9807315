"""Evidence recall on LoCoMo: the share of a question's evidence turns that are in the context, whole.

A turn is "speaker: text", and every message costs a token for each four characters or part of four.
The ranking's weights were fitted to the first three conversations, so the others are reported apart.
"""

import itertools
import json
import math
import re
from collections import Counter, defaultdict

import numpy as np
import Stemmer

from logos import Agent, Paging, Runtime, model
from logos.memory.embeddings import Embedder

BUDGETS = (1000, 2000, 4000)
FITTED = 3
EVERY = 5  # `windows` asks one question in this many.
STOP_WORDS = set(
    re.findall(
        r"\w+",
        """a an and are as at be but by for if in into is it no not of on or such that the their then there these
        they this to was will with""",
    )
)


class Conversation:
    def __init__(self, sample):
        talk, places = sample["conversation"], {}
        self.lines, self.sittings, self.messages, self.questions = [], [], [], []
        for number in sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key)):
            for turn in talk[f"session_{number}"]:
                places[tuple(map(int, re.findall(r"\d+", turn["dia_id"])))] = len(self.lines)
                self.lines.append(line := f"{turn['speaker']}: {turn['text']}")
                self.sittings.append(number)
                role = "user" if turn["speaker"] == talk["speaker_a"] else "assistant"
                self.messages.append({"role": role, "content": line})
        for asked in sample["qa"]:
            named = re.findall(r"D:?(\d+):(\d+)", " ".join(asked["evidence"]))
            evidence = {places.get((int(a), int(b))) for a, b in named} - {None}
            if asked["category"] <= 4 and evidence:
                self.questions.append((asked["question"], [self.lines[place] for place in evidence]))


def tokens(text):
    return math.ceil(len(text) / 4)


def share(evidence, texts):
    context = "\n".join(texts)
    return sum(line.strip() in context for line in evidence) / len(evidence)


class Baseline:
    """BM25 and full-precision MiniLM, z-scores summed, with 1/2 of each neighbour's and 1/4 of the next ones'."""

    def __init__(self, talk, embedder):
        self.talk, self.embedder, self.stemmer = talk, embedder, Stemmer.Stemmer("english")
        self.vectors = np.array([embedder(line) for line in talk.lines])
        self.counts = [Counter(self.terms(line)) for line in talk.lines]
        self.lengths = np.array([counts.total() for counts in self.counts])

    def terms(self, text):
        return self.stemmer.stemWords([word for word in re.findall(r"\w\w+", text.lower()) if word not in STOP_WORDS])

    def order(self, question):
        words, sittings = np.zeros(len(self.counts)), np.array(self.talk.sittings)
        for term in self.terms(question):
            counts = np.array([counts[term] for counts in self.counts])
            having = np.count_nonzero(counts)
            rarity = math.log(1 + (len(counts) - having + 0.5) / (having + 0.5))
            words += rarity * counts / (counts + 1.5 * (0.25 + 0.75 * self.lengths / self.lengths.mean()))
        own = sum((x - x.mean()) / (x.std() or 1) for x in (words, self.vectors @ self.embedder(question)))
        scores = own.copy()
        for step in (1, 2):
            weight = (sittings[step:] == sittings[:-step]) / 2**step
            scores[step:] += weight * own[:-step]
            scores[:-step] += weight * own[step:]
        return [self.talk.lines[place] for place in np.argsort(-scores, kind="stable")]


def pack(lines, budget):
    for line in lines:
        if tokens(line) <= budget:
            budget -= tokens(line)
            yield line


def report(scores):
    print("| method | fitted: 1,000 / 2,000 / 4,000 | held out | all |\n|---|---|---|---|")
    for method, rows in scores.items():
        table = np.array(rows)
        parts = table[table[:, 0] < FITTED], table[table[:, 0] >= FITTED], table
        cells = (" / ".join(f"{100 * mean:.1f}" for mean in part[:, 1:].mean(0)) for part in parts)
        print(f"| {method} | {' | '.join(cells)} |")
    print(f"questions: {len(parts[0])} fitted, {len(parts[1])} held out")


async def recall(path):
    scores, embedder, evidence_tokens = defaultdict(list), Embedder("onnx/model.onnx"), []
    async with Runtime() as rt:
        for number, talk in enumerate(map(Conversation, json.loads(path.read_text("utf-8")))):
            await rt.history.import_(json.dumps(talk.messages).encode(), session=f"c{number}")
            baseline = Baseline(talk, embedder)
            for question, evidence in talk.questions:
                order = baseline.order(question)
                scores["baseline"].append([number, *(share(evidence, pack(order, size)) for size in BUDGETS)])
                found = [[m.text for m in await rt.context(f"c{number}", question, size)] for size in BUDGETS]
                spent = [sum(map(tokens, texts)) for texts in found]
                assert all(used <= size for used, size in zip(spent, BUDGETS, strict=True))
                scores["rt.context"].append([number, *(share(evidence, texts) for texts in found)])
                held = [sum(tokens(line) for line in evidence if share([line], texts)) for texts in found]
                evidence_tokens.append(np.divide(held, spent))
    report(scores)
    print("evidence tokens over context tokens:", " / ".join(f"{x:.1%}" for x in np.mean(evidence_tokens, 0)))


async def windows(path):
    """What a model is really sent when the question is the next message, with everything else that a window holds."""
    scores, seen = defaultdict(list), []

    @model(isolation="inline")
    async def listener(messages):
        seen[:] = [message.text for message in messages]
        return "I see."

    async def ask(session, size, question, evidence, undo_to):
        agent = agents[size]
        assert (await (await rt.start(agent, question, session=session)).result()).status == "done"
        assert sum(map(tokens, seen)) <= size
        if undo_to:
            await rt.undo(session, to=undo_to)
        return share(evidence, seen)

    agents = {size: Agent(f"a{size}", model=listener, context=Paging(tokens=size)) for size in BUDGETS}
    async with Runtime() as rt:
        for number, talk in enumerate(map(Conversation, json.loads(path.read_text("utf-8")))):
            await rt.history.import_(json.dumps(talk.messages).encode(), session=(session := f"c{number}"))
            end, questions = (await rt.get(session)).seq, talk.questions[::EVERY]
            await ask(session, BUDGETS[0], *questions[0], end)  # An import gets its own id, and so its index, now.
            await rt.context(session, "Wait for the embeddings.")
            for method, undo_to in (("each question first", end), ("one question after another", 0)):
                columns = []
                for size in BUDGETS:
                    columns.append([await ask(session, size, *asked, undo_to) for asked in questions])
                    await rt.undo(session, to=end)
                scores[method] += [[number, *row] for row in zip(*columns, strict=True)]
            for _, evidence in questions:
                sizes = np.cumsum([tokens(line) for line in reversed(talk.lines)])
                last = (talk.lines[-np.searchsorted(sizes, size, "right") :] for size in BUDGETS)
                scores["the last turns alone"].append([number, *(share(evidence, lines) for lines in last)])
    report(scores)


async def chat(path):
    """The cache in a live chat of 8,000 tokens, where any message may bring something in."""
    sizes, repeated, last = [], [], []

    @model(isolation="inline")
    async def partner(messages):
        common = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(last, messages, strict=False))
        repeated.append(sum(tokens(message.text) for message, _ in common))
        sizes.append(sum(tokens(message.text) for message in messages))
        last[:] = messages
        return next(lines, "Bye.")

    lines = (line for sample in json.loads(path.read_text("utf-8"))[FITTED:] for line in Conversation(sample).lines)
    agent = Agent(model=partner, context=Paging(tokens=8000))
    async with Runtime() as rt:
        for line in lines:
            await (await rt.start(agent, line, session="s")).result()
        print((await rt.history.stats("s")).context)
    print(f"turns: {len(sizes):,}, tokens that repeat the last request's prefix: {sum(repeated) / sum(sizes):.1%}")

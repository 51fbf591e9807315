"""What the paging tests share: a model that notes every request, and holds each to a strict provider's rules."""

from providers import check_conversation

from logos import Agent, Budget, Paging, Reply, ToolCall, model, tool
from logos.events.values import encode


class Seen:
    def __init__(self, messages, request):
        self.messages, self.tools = list(messages), {offer.name: offer for offer in request.tools}
        self.text = "\n".join(message.text for message in self.messages)
        self.tokens = (len(encode(request)) + sum(len(encode(message)) for message in self.messages)) / 4
        self.last = self.messages[-1].text

    @property
    def items(self):
        for message in self.messages:
            if message.role == "tool":
                yield "result", (message.parts[0].id, message.text)
            else:
                yield from [(message.role, message.text)] if message.text else []
                yield from (("call", (call.id, call.name, call.args)) for call in message.calls)


class Witness:
    """Gives its steps in order, and then says "Done". A step is a text, calls, or a function of what it has `Seen`."""

    def __init__(self, *steps, name="witness", **options):
        self.steps, self.seen = list(steps), []

        async def reply(messages, request):
            self.seen.append(seen := Seen(messages, request))
            check_conversation(list(seen.items))
            step = self.steps.pop(0) if self.steps else "Done."
            step = step(seen) if callable(step) else step
            if isinstance(step, str | Reply):
                return step
            return Reply(calls=step if isinstance(step, list) else [step])

        self.model = model(reply, name=name, isolation="inline", **options)

    def agent(self, tokens=1500, tools=(), *, paging=None, **options):
        context = Paging(**{"tokens": tokens, "embeddings": False, **(paging or {})})
        options = {"instructions": "Be brief.", "budget": Budget(steps=10_000), **options}
        return Agent(model=self.model, tools=[read, *tools], context=context, **options)


@tool(effect="read", isolation="inline")
async def read(page: int, chars: int = 400, middle: str = "") -> str:
    """Read a page."""
    filler = f"Page {page} says little of note. " * chars
    return f"{filler[: chars // 2]} {middle} {filler[: chars // 2]}"


def reads(count, first=0, **args):
    return [ToolCall("read", {"page": page, **args}) for page in range(first, first + count)]

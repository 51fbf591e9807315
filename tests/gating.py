"""What the tests of the gate share."""

import json

import pytest

from logos import Reply, ToolCall, model, tool
from logos.testing import TestRuntime


@pytest.fixture
async def rt():
    async with TestRuntime() as runtime:
        yield runtime


def reporting(*steps):
    """A model that takes these steps, each a call or a list of them, then answers with all that its tools told it."""

    async def report(messages):
        taken = sum(message.role == "assistant" for message in messages)
        if taken < len(steps):
            return Reply(calls=steps[taken] if isinstance(steps[taken], list) else [steps[taken]])
        return Reply(json.dumps([message.text for message in messages if message.role == "tool"]))

    return model(report)


def told(result):
    assert result.status == "done", result
    return json.loads(result.output)


def refunding(ledger, **options):
    @tool(**options)
    async def refund(order: str, cents: int = 100) -> str:
        """Refund an order."""
        ledger.add(f"{order} {cents}")
        return f"refunded {order}"

    return refund


def refund(order, cents=None):
    return ToolCall("refund", {"order": order} if cents is None else {"order": order, "cents": cents})


async def outcome(closing):
    """Where a session comes to rest after an input."""
    return await (await closing).result()

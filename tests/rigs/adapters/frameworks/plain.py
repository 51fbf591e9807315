"""A loop of one's own, on OpenAI's client."""

import functools
import json

from openai import AsyncOpenAI

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}]


async def run(s, url, pay, prompt):
    messages = [{"role": "user", "content": prompt}]
    send = functools.partial(AsyncOpenAI(base_url=url).chat.completions.create, model="gpt-5.6-luna", tools=TOOLS)
    while True:
        message = (await s.step("model", lambda: send(messages=messages))).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = await s.call("pay", json.loads(call.function.arguments), lambda args: pay(**args), key=call.id)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

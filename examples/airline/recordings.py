"""The recorded runs, and a model that says what the recorded one said."""

import contextlib
import functools
import json
from pathlib import Path

from logos import Call, Reply, ToolCall, model


@functools.cache
def recordings(data):
    """Each run's messages, in OpenAI's format, by the name of its session."""
    runs = json.loads(Path(data, "airline-runs.json").read_bytes())
    return {f"task{run['task_id']}-trial{run['trial']}": run["traj"] for run in runs}


def said(role, recording):
    return [message for message in recording if message["role"] == role]


@model
def recorded(messages, call: Call) -> Reply:
    """It keeps no place of its own, so a kill cannot lose it: the conversation shows how far it has got."""
    return reply_at(sum(message.role == "assistant" for message in messages), call.vars)


def reply_at(step, vars):
    replies = said("assistant", recordings(vars["data"])[Path(vars["database"]).stem])
    if step >= len(replies):
        return Reply(text="(The recording ends here.)")
    calls = [
        ToolCall(made["function"]["name"], json.loads(made["function"]["arguments"]), id=made["id"])
        for made in replies[step].get("tool_calls") or ()
    ]
    return Reply(text=replies[step]["content"] or "", calls=calls)


def compare(result, message):
    """How a call's result in the log stands to the recorded message."""
    if result.data["status"] == "denied":
        return "denied"
    ours = result.content["value"] if result.data["status"] == "ok" else f"Error: {result.content['error']}"
    if ours == parsed(message["content"]):
        return "same"
    if ours == parsed(message["content"].replace('"province":', '"state":')):
        return "renamed"
    return "different"


def parsed(text):
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text

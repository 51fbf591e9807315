"""pi-durable (the Python port) on SQLite, raised from NORMAL to FULL. With compaction off, the model sees it all."""

import asyncio

import workload
from pi_durable import Harness, Model, create_registry, define_extension, define_tool
from pi_durable.context import BACKGROUND_CONTEXT as CONTEXT
from pi_durable.providers.base import ProviderModels
from pi_durable.providers.stream import ProviderStream, now_ms
from pi_durable.providers.usage import zero_usage
from pi_durable.storage.sqlite import SqliteStorage
from pi_durable.storage.sqlite.posix import open_posix_sqlite_database
from workload import trial

AGENT = {"agent": {"model": {"provider": "scripted", "modelId": "scripted"}}}
PROPERTIES = {"session": {"type": "string"}, "step": {"type": "integer"}, "query": {"type": "string"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}


class Finished(ProviderStream):
    async def _produce(self):
        self.emit("done", reason=self.output["stopReason"], message=self.output)


class Scripted(ProviderModels):
    def stream_simple(self, model, context, options=None):
        history = [message for message in context["messages"] if message["role"] != "system"]
        last = history[-1]["content"]
        args = workload.model(history[0]["content"], len(history), last if len(history) == 1 else last[0]["text"])
        if args:
            part, reason = (
                {"type": "toolCall", "id": f"c{args['step']}", "name": "lookup", "arguments": args},
                "toolUse",
            )
        else:
            part, reason = {"type": "text", "text": workload.ANSWER}, "stop"
        origin = dict.fromkeys(("api", "provider", "model"), "scripted")
        reply = {"role": "assistant", "content": [part], "stopReason": reason}
        return Finished(origin | reply | {"usage": zero_usage(), "timestamp": now_ms()})


def lookup(args, api, context):
    return {"output": [{"type": "text", "text": workload.tool(**args)}]}


async def run(harness, session):
    if session == "s0":
        conversation = await harness.root(CONTEXT, AGENT)
    else:
        conversation = await harness.create_conversation(AGENT | {"ownership": {"kind": "ownerless"}}, CONTEXT)
    # With the same request id, submitting again resumes.
    submission = await conversation.submit({"type": "input", "content": session, "request_id": session}, CONTEXT)
    return (await submission.wait(CONTEXT))["status"]


async def main():
    workload.stamp("imported")
    db = await open_posix_sqlite_database(f"{trial.store}/pi.db")
    await db.exec("PRAGMA synchronous = FULL")
    registry = create_registry()
    registry.install(
        define_extension(name="loop", tools=[define_tool(name="lookup", parameters=SCHEMA, execute=lookup)])
    )
    model = Model(provider="scripted", model_id="scripted", context_window=10**9, max_tokens=1000)
    options = {"models": Scripted([model]), "registry": registry, "settings": {"compaction": {"enabled": False}}}
    harness = await Harness.open(await SqliteStorage.open(db), options, CONTEXT)
    workload.stamp("ready")
    answers = await asyncio.gather(*(run(harness, session) for session in workload.SESSIONS))
    workload.stamp("ended")
    pragmas = {name: (await db.get(f"PRAGMA {name}"))[name] for name in ("journal_mode", "synchronous")}
    workload.assert_durable(pragmas.get)
    await harness.close(CONTEXT)
    workload.report(answers=answers)


if __name__ == "__main__":
    asyncio.run(main())

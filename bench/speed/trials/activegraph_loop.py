"""ActiveGraph: its built-in tool loop on SQLite, raised from NORMAL to FULL. Each session has a thread."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import workload
from activegraph import Graph, Runtime, llm_behavior, tool
from activegraph.llm.types import LLMResponse, ToolCall
from activegraph.store.sqlite import SQLiteEventStore
from pydantic import BaseModel
from workload import trial

PATH = f"{trial.store}/activegraph.db"


class Args(BaseModel):
    session: str
    step: int
    query: str


class Found(BaseModel):
    text: str


@tool(name="lookup", input_schema=Args, output_schema=Found)
def lookup(args, ctx):
    return Found(text=workload.tool(args.session, args.step, args.query))


@llm_behavior(on=["goal.created"], tools=[lookup], max_tool_turns=trial.steps + 1)
def agent(event, graph, ctx, output):
    graph.emit("agent.answered", {})


class Scripted:
    default_model = "scripted"

    def __init__(self, session):
        self.session = session

    def complete(self, *, messages, **_):
        args = workload.model(self.session, len(messages), messages[-1].content)
        calls = [ToolCall(f"c{args['step']}", "lookup", args)] if args else None
        text, reason = ("", "tool_use") if args else (workload.ANSWER, "end_turn")
        return LLMResponse(text, None, 1, 1, Decimal(0), 0.0, "scripted", reason, tool_calls=calls)

    def estimate_cost(self, **_):
        return Decimal(0)

    def count_tokens(self, **_):
        return 1


def run(session):
    runtime = Runtime(Graph(run_id=session), [agent], persist_to=PATH, tools=[lookup], llm_provider=Scripted(session))
    db = runtime.graph.store._conn  # It has no public setting for these.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA busy_timeout = 60000")  # With the default, a session among a hundred can time out.
    workload.assert_durable(lambda name: db.execute(f"PRAGMA {name}").fetchone()[0])
    runtime.run_goal(session)
    workload.stamp("ended")  # The last session's stands.
    runtime.graph.store.close()
    answered = any(event.type == "agent.answered" for event in runtime.graph.events)
    return workload.ANSWER if answered else repr(runtime.errors)


def main():
    workload.stamp("imported")
    SQLiteEventStore(PATH, run_id="s0").close()  # Makes the schema.
    workload.stamp("ready")
    with ThreadPoolExecutor(trial.sessions) as pool:
        workload.report(answers=list(pool.map(run, workload.SESSIONS)))


if __name__ == "__main__":
    main()

"""LangGraph: a model node and a ToolNode over a delta channel, checkpointed to SQLite before each next node."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import workload
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition
from workload import trial


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def model(state):
    history = state["messages"]
    args = workload.model(history[0].content, len(history), history[-1].content)
    calls = [{"name": "lookup", "args": args, "id": f"c{args['step']}"}] if args else []
    return {"messages": [AIMessage("" if args else workload.ANSWER, tool_calls=calls)]}


def lookup(session: str, step: int, query: str) -> str:
    """Look something up."""
    return workload.tool(session, step, query)


def main():
    workload.stamp("imported")
    db = sqlite3.connect(f"{trial.store}/langgraph.db", check_same_thread=False)
    saver = SqliteSaver(db)
    saver.setup()
    builder = StateGraph(State).add_node("model", model).add_node("tools", ToolNode([lookup]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    graph = builder.compile(checkpointer=saver)

    def run(session):
        config = {"configurable": {"thread_id": session}, "recursion_limit": 2 * trial.steps + 10}
        opening = None if trial.mode == "resume" else {"messages": [HumanMessage(session)]}
        return graph.invoke(opening, config, durability="sync")["messages"][-1].content

    workload.stamp("ready")
    with ThreadPoolExecutor(trial.sessions) as pool:
        answers = list(pool.map(run, workload.SESSIONS))
    workload.stamp("ended")
    workload.assert_durable(lambda name: db.execute(f"PRAGMA {name}").fetchone()[0])
    db.close()
    workload.report(answers=answers)


if __name__ == "__main__":
    main()

"""ActiveGraph on SQLite, raised from NORMAL to FULL. Prints the seconds for each event, and for the bulk."""

import json
import sys
import time

from activegraph import Event, Graph, Runtime, behavior

# By default a behavior is handed a copy of the whole graph, so each event costs more than the last.
VIEWS = {"default": None, "none": {"around": "event.payload.nothing", "recent_events": 0}}


@behavior(on=["reading"], view=VIEWS[sys.argv[1]])
def record(event, graph, ctx):
    graph.add_object("reading", event.payload)


def main(view, singles, bulk):
    def opened(name):
        runtime = Runtime(Graph(run_id=name), [record], persist_to=f"{view}-{name}.db")
        runtime.graph.store._conn.execute("PRAGMA synchronous = FULL")  # It has no public setting for this.
        return runtime, runtime.graph

    def emit(number):
        payload = {"number": number, "value": number / 7}
        graph.emit(Event(id=graph.ids.event(), type="reading", payload=payload, timestamp=graph.clock.now()))

    (runtime, graph), each = opened("singles"), []
    for number in range(singles):
        began = time.perf_counter()
        emit(number)
        runtime.run_until_idle()
        each.append(time.perf_counter() - began)
    assert len(graph.objects("reading")) == singles
    runtime, graph = opened("bulk")
    began = time.perf_counter()
    for number in range(bulk):
        emit(number)
    runtime.run_until_idle()
    seconds = time.perf_counter() - began
    assert len(graph.objects("reading")) == bulk
    print(json.dumps({"each": each, "bulk": seconds}))


main(sys.argv[1], *map(int, sys.argv[2:]))

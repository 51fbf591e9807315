"""The evaluators of pydantic-evals as scorers. A run's calls are given to them as the spans that they look for."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext
from pydantic_evals.otel.span_tree import SpanNode, SpanTree

from logos.evals.report import Score
from logos.evals.traces import Trace
from logos.events.values import encode
from logos.history.feedback import GOOD


def spans(run: Trace) -> SpanTree:
    named: list[tuple[str, dict[str, Any], bool]] = [("invoke_agent", {"gen_ai.operation.name": "invoke_agent"}, True)]
    for call in run.calls:
        facts: dict[str, Any] = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.arguments": encode(call.args).decode(),
        }
        named.append((f"execute_tool {call.tool}", facts, call.status == "ok"))
    tree, nodes = SpanTree(), []
    for id, (name, facts, is_ok) in enumerate(named, 1):
        time = datetime.fromtimestamp(id, UTC)  # They are put in order by it.
        times = {"start_timestamp": time, "end_timestamp": time}
        place: dict[str, Any] = {"trace_id": 1, "span_id": id, "parent_span_id": 1 if id > 1 else None, **times}
        nodes.append(SpanNode(name=name, attributes=facts, status="ok" if is_ok else "error", **place))
    tree.add_spans(nodes)
    return tree


async def evaluated(evaluator: Evaluator[Any, Any, Any], run: Any) -> list[Score]:
    """True passes, and so does a number from a half up. A label decides nothing."""
    context = EvaluatorContext(
        name=run.case,
        inputs=run.messages[0] if len(run.messages) == 1 else run.messages,
        metadata=run,
        expected_output=run.expected,
        output=run.answer,
        duration=run.seconds,
        _span_tree=spans(run),
        attributes={},
        metrics={"requests": run.steps, "cost": run.usd},
    )
    output, scores = await evaluator.evaluate_async(context), []
    for name, one in (
        output.items() if isinstance(output, Mapping) else [(evaluator.get_default_evaluation_name(), output)]
    ):
        value, why = (one.value, one.reason or "") if isinstance(one, EvaluationReason) else (one, "")
        if isinstance(value, str):
            scores.append(Score(name, True, value))
        else:
            scores.append(Score(name, value >= GOOD, why, None if isinstance(value, bool) else float(value)))
    return scores

"""Pydantic AI's models given as objects, and `tool_choice`."""

import pytest
from providers import MODELS, WIRES, Fail, Provider, Say
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.test import TestModel as Canned
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.azure import AzureProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider
from support import events

from logos import Agent, Plugin, Runtime, model, tool

pytestmark = pytest.mark.anyio
KEY = "sk-0f9e8d7c6b5a4321"
CALL = Say(calls=[("look", {})])


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@tool(effect="read")
def look() -> str:
    return f"The key is {KEY}."


def made(provider, wire):
    name, where = MODELS[wire].partition(":")[2], {"api_key": KEY, "base_url": provider.options(wire)["base_url"]}
    if wire == "chat":
        azure = AzureProvider(azure_endpoint=provider.url, api_version="2024-10-21", api_key=KEY)
        return OpenAIChatModel("gpt-4o", provider=azure)
    kind, maker = {
        "responses": (OpenAIResponsesModel, OpenAIProvider),
        "anthropic": (AnthropicModel, AnthropicProvider),
        "gemini": (GoogleModel, GoogleProvider),
    }[wire]
    return kind(name, provider=maker(**where))


@pytest.mark.parametrize("wire", WIRES)
async def test_an_object_is_retried_streamed_and_priced_and_its_key_is_not_logged(provider, wire):
    limited = Fail(429, f"Slow down, {KEY}", headers={"retry-after": "0"})
    provider.script(limited, CALL, Say("Done.", pace=0.01))
    async with Runtime() as rt:
        handle = await rt.start(Agent(model=made(provider, wire), tools=[look]), "Go.", session="s")
        shown = [event.content["text"] async for event in handle.events(deltas=True) if event.type == "stream.delta"]
        result = await handle.result()
        assert (result.output, "".join(shown), provider.refused) == ("Done.", "Done.", [])
        assert result.usage.tokens == 2100 and result.usage.usd > 0
        assert len(await events(rt, "s", "call.lost")) == 1 and KEY not in str(await events(rt, "s"))


def test_one_object_serves_runs_on_different_loops_and_takes_options(provider):
    agent = Agent(model=model(made(provider, "chat"), name="east", price=(1000, 0)))
    for _ in range(3):
        provider.script(Say("Hello."))
        result = agent.run("Hi.")
        assert (result.error, result.usage.usd, len(provider.requests)) == (None, 1.0, 1)


async def test_models_that_wrap_others_or_cannot_stream_work_too(provider):
    provider.script(Fail(500), Say("Second."))
    plain = FunctionModel(lambda messages, info: ModelResponse([TextPart("Plain.")]))
    fallback = FallbackModel(made(provider, "chat"), made(provider, "anthropic"))
    async with Runtime() as rt:
        for given, said in [
            (plain, "Plain."),
            (Canned(custom_output_text="Canned."), "Canned."),
            (fallback, "Second."),
        ]:
            result = await rt.run(Agent(model=given), "Hi.")
            assert result.output == said, result


@pytest.mark.parametrize("wire", WIRES)
async def test_tool_choice_forces_the_first_call_of_each_turn_and_then_lets_the_model_answer(provider, wire):
    def agent(choice):
        options = provider.options(wire) | {"settings": {"tool_choice": choice}}
        return Agent(model=Plugin(MODELS[wire], isolation="inline", **options), tools=[look])

    def is_forced(seen):
        choice = str(seen.body.get("tool_choice") or seen.body.get("toolConfig")).lower()
        return any(word in choice for word in ("required", "any", "look"))

    async with Runtime() as rt:
        for choice in ("required", "look"):
            provider.script(CALL, Say("Done."), CALL, Say("Again."))
            first = await rt.run(agent(choice), "Go.")
            assert (await (await rt.send(first.session, "More.")).result()).output == "Again."
            assert [is_forced(seen) for seen in provider.requests] == [True, False, True, False]
        assert "Did you mean 'look'" in (await rt.run(agent("lok"), "Go.")).error

"""An agent of the OpenAI Agents SDK."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from logos.openai_agents import durable


async def run(s, url, pay, prompt):
    model = OpenAIResponsesModel("gpt-5.6-terra", AsyncOpenAI(base_url=url))
    agent = Agent("clerk", model=model, tools=[function_tool(pay)])
    return (await Runner.run(durable(agent, s), prompt, run_config=RunConfig(tracing_disabled=True))).final_output

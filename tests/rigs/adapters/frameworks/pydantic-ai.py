"""An agent of Pydantic AI."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from logos.pydantic_ai import Durable


async def run(s, url, pay, prompt):
    agent = Agent(OpenAIResponsesModel("gpt-5.6-luna", provider=OpenAIProvider(base_url=url)), tools=[pay])
    return (await agent.run(prompt, capabilities=[Durable(s)])).output

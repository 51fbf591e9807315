"""An agent of LangChain."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langsmith import tracing_context

from logos.langchain import Durable


async def run(s, url, pay, prompt):
    model = ChatOpenAI(model="gpt-5.6-luna", base_url=url, use_responses_api=False)
    with tracing_context(enabled=False):
        state = await create_agent(model, [pay], middleware=[Durable(s)]).ainvoke({"messages": prompt})
    return state["messages"][-1].text

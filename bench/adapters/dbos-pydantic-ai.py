"""The same agent of Pydantic AI on DBOS, as the two projects' manuals have it. Its tool is a step."""

import asyncio
import sqlite3
from contextlib import closing

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


def launch(model, tool):
    """Returns the workflow. Launching also recovers an unfinished one."""
    with closing(sqlite3.connect("dbos.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    config = {"system_database_url": "sqlite:///dbos.db", "enable_otlp": False, "run_admin_server": False}
    DBOS(config={"name": "payer", "application_version": "1", "log_level": "ERROR", **config})
    agent = Agent(model, name="payer", tools=[DBOS.step()(tool)], capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def task(prompt):
        return (await agent.run(prompt)).output

    DBOS.launch()
    return task


def life(url, pay, prompt):
    task = launch(OpenAIResponsesModel("gpt-5.6-luna", provider=OpenAIProvider(base_url=url)), pay)

    async def finish():
        with SetWorkflowID("job"):
            handle = await DBOS.start_workflow_async(task, prompt)
        return await handle.get_result(polling_interval_sec=0.02)

    return asyncio.run(finish())

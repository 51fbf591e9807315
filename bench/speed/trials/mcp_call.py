"""The workload's tool behind an MCP server on stdio, called once after another. Nothing is stored."""

import asyncio
import os
import statistics
import sys
import time

import workload
from mcp import Client, StdioServerParameters
from workload import trial


def serve():
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("lookup", log_level="WARNING")

    @server.tool(structured_output=False)
    async def lookup(session: str, step: int, query: str) -> str:
        return workload.tool(session, step, query)

    server.run("stdio")


async def call():
    env = {"SPEED_TRIAL": os.environ["SPEED_TRIAL"]}
    seconds = []
    async with Client(StdioServerParameters(command=sys.executable, args=[__file__, "serve"], env=env)) as client:
        await client.list_tools()
        for step in range(trial.steps):
            args = workload.arguments("s0", step)
            began = time.perf_counter()
            result = await client.call_tool("lookup", args)
            seconds.append(time.perf_counter() - began)
            assert len(result.content[0].text) == 1024, result
    workload.report(round_trip=statistics.median(seconds))


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else asyncio.run(call())

"""A server on the official SDK, which speaks the newest protocol over HTTP. It prints its port."""

import socket

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern", log_level="ERROR")


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "here", name="grown")
    await ctx.notify_tools_changed()
    return ctx.protocol_version


@server.tool()
async def hang(ctx: Context) -> str:
    await ctx.report_progress(1, 4, "working")
    try:
        await anyio.sleep_forever()
    finally:
        open("cancelled", "w").close()


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])

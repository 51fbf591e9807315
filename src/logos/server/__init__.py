"""The HTTP API, the console, AG-UI and MCP: thin surfaces on `Runtime`, with no rules of their own."""

"""The tools of the built-in agent loop: HTTP, stubs and MCP servers."""

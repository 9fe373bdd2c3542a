"""MCP servers, for the executor and the host. The SDK is imported when the first server is used."""

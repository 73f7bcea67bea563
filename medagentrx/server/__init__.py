"""The guard behind HTTP and MCP. `docs/serving.md` is its interface; nothing here is."""

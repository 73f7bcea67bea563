"""The guard behind HTTP and MCP. `docs/guides/custodian/serving.md` is its interface; nothing here is."""

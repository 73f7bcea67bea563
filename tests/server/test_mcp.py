"""`medagentrx mcp` as a process, with a real client: no look is spent by accident."""

import asyncio
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from tests.server.servers import ENVIRONMENT, PATIENCE, in_thread, wait_for
from tests.support import META, Site, better, cohort, worse

TABLE = cohort()
CALL = {"candidate": "c.parquet", "model_meta": META | {"card": {"a": 1, "b": 2}}}


@pytest.fixture
def served(tmp_path):
    site = Site(tmp_path / "site", TABLE)
    with in_thread(site) as served:
        served.site, served.folder = site, tmp_path
        better(TABLE).to_parquet(tmp_path / "c.parquet")
        yield served


def client_of(served):
    arguments = ["-m", "medagentrx", "mcp", "--url", served.url, "--folder", str(served.folder)]
    environment = ENVIRONMENT | {"MEDAGENTRX_TOKEN": served.tokens["agent"]}
    command = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    return Client(stdio_client(command), read_timeout_seconds=PATIENCE)


def test_a_submit_that_timed_out_is_repeated_for_free_even_by_a_new_process(served):
    async def submit(client, **changes):
        return (await client.call_tool("submit", CALL | changes)).structured_content

    async def calls():
        async with client_of(served) as client:
            await client.list_tools()
            with served.study.ledger.peek(), pytest.raises(MCPError, match="imed out"):
                await client.call_tool("submit", CALL, read_timeout_seconds=1)
            await asyncio.to_thread(wait_for, lambda: b'"kind":"look"' in served.site.ledger.read_bytes())
            first = await submit(client)
            assert first["looks_remaining"] == 19
        async with client_of(served) as client:
            assert await submit(client, model_meta={"card": {"b": 2, "a": 1}} | META) == first
            assert (await submit(client, model_meta=META))["looks_remaining"] == 18
            assert (await submit(client, request_id="afresh"))["looks_remaining"] == 17
            assert await submit(client) == first | {"looks_remaining": 17}
            worse(TABLE).to_parquet(served.folder / "c.parquet")
            assert (await submit(client))["looks_remaining"] == 16

    asyncio.run(calls())


def test_every_tool_refuses_an_argument_that_it_does_not_have(served):
    async def calls():
        async with client_of(served) as client:
            tools = (await client.list_tools()).tools
            for tool in tools:
                given = CALL if tool.name in ("submit", "preflight") else {}
                for unknown in ("dry_run", "validation_rows", "requestId"):
                    result = await client.call_tool(tool.name, given | {unknown: "yes"})
                    assert result.is_error
                    assert f"no argument '{unknown}'" in result.content[0].text
            return [tool.input_schema["additionalProperties"] for tool in tools]

    before = served.site.entries()
    assert asyncio.run(calls()) == [False] * 9
    assert served.site.entries() == before

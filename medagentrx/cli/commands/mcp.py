"""The agent's MCP server."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.errors import missing_extra


@app.command()
def mcp(
    url: Annotated[str, Option(help="The served guard. There is no default.")],
    token: options.Token = None,
    ca_file: options.CaFile = None,
    folder: Annotated[
        Path, Option(exists=True, file_okay=False, help="The tools read files only inside this.")
    ] = Path(),
) -> None:
    """Give an agent a served guard as MCP tools, over standard input and output.

    The tools always use thresholdout mode. An argument that a tool does not have is refused, and nothing is
    spent. A repeated `submit` is free, even after a timeout or a restart: the same bytes and metadata get the
    recorded answer. To have them judged afresh, as after a release or a new plan, change `version` or give a
    new `request_id`. That costs a look.
    """
    try:
        import httpx  # noqa: F401  (so that the message names this extra, and not the client's)

        from medagentrx.server.mcp_server import server
    except ModuleNotFoundError as error:
        raise missing_extra("`medagentrx mcp`", "mcp") from error
    from medagentrx.client import RemoteGuard

    # An MCP client that times out calls again, perhaps in a new process, and gives no sign that it does.
    with RemoteGuard(url, token, ca_file=ca_file, free_repeats=True) as guard:
        server(guard, folder).run()

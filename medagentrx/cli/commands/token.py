"""Who may call a served guard."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain, say, say_json, say_table

token_app = Typer(help="Create, list or revoke the tokens of a served guard.", no_args_is_help=True)
app.add_typer(token_app, name="token")

Ledger = Annotated[Path, Option(help="The ledger that the tokens are kept beside.")]


@token_app.command()
def create(
    role: Annotated[
        Literal["agent", "supervisor", "approver", "auditor"], Option(help="What its holder may do.")
    ],
    name: Annotated[str | None, Option(help="The caller's name in the ledger. [default: ROLE-N]")] = None,
    quota: Annotated[int | None, Option(help="The most looks and checks that this name may spend.")] = None,
    days: Annotated[int, Option(help="For how long it works.")] = 90,
    ledger: Ledger = options.LEDGER,
) -> None:
    """Print a new token, and nothing else, on standard output. It cannot be shown again.

    It works at once on a running server. Only its SHA-256 is kept, in ledger.jsonl.tokens. Each request's
    entry has the token's name as its `caller`. To rotate a token or change its quota, revoke it and create
    one with the same name: what the name has spent stays spent. An expired token need not be revoked first.
    """
    from medagentrx.server.tokens import Tokens

    token, grant = Tokens(ledger).create(role, name, quota, days)
    complain(f"Created {grant.name}, with the role {role}. It expires at {grant.expires}.")
    if not ledger.exists():
        complain(f"There is no ledger at {ledger} yet. The token works for a guard that is served there.")
    print(token)


@token_app.command("list")
def list_tokens(ledger: Ledger = options.LEDGER, as_json: options.AsJson = False) -> None:
    """Show each token's name, role and quota, and when it expires.

    A token that an earlier release made has no such time, and works until it is revoked.
    """
    from medagentrx.server.tokens import Tokens

    columns = ("name", "role", "quota", "created", "expires", "revoked", "works")
    rows = [{column: getattr(grant, column) for column in columns} for grant in Tokens(ledger).grants()]
    if as_json:
        say_json(rows)
    else:
        say_table(columns, ([*(row | {"works": "yes" if row["works"] else "no"}).values()] for row in rows))


@token_app.command()
def revoke(
    name: Annotated[str, Argument(help="As `token list` shows it.")], ledger: Ledger = options.LEDGER
) -> None:
    """End a token. A running server refuses it from the next request on.

    Its requests that are still arriving, or waiting their turn, get 401 and spend nothing. A look that is
    already reserved is finished.
    """
    from medagentrx.server.tokens import Tokens

    Tokens(ledger).revoke(name)
    say(f"Revoked {name}.")

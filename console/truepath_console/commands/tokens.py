"""`truepath tokens`: who may send, read and administer."""

from pathlib import Path
from typing import Annotated

import typer

from truepath_collector.errors import UserError
from truepath_console import options
from truepath_console.reports.terminal import print_json, print_table, say
from truepath_console.settings import TOKENS_FILE, default_data
from truepath_console.tokens import NAME, Scope, new_token, read_tokens, write_tokens

app = typer.Typer(help="Make, list and revoke tokens. A running server follows within seconds.", no_args_is_help=True)


@app.command()
def create(
    scope: Annotated[Scope | None, typer.Option(help="What it may do. Default: make one token of each.")] = None,
    name: Annotated[str, typer.Option(metavar="NAME", help="What to know it by. Default: its scope.")] = "",
    tokens: options.Tokens = None,
    data: options.Data = None,
    as_json: options.Json = False,
) -> None:
    """Make tokens and print them, once. From then on the server lets nobody in without one."""
    if name and not (scope and NAME.fullmatch(name)):
        raise UserError("--name needs a --scope, and takes up to 64 letters, digits and . _ @ -")
    path = _file(tokens, data)
    kept = read_tokens(path) if path.exists() else []
    made = [new_token(each, name or each.value) for each in ([scope] if scope else Scope)]
    if taken := sorted({token.name for token, _ in made} & {token.name for token in kept}):
        raise UserError(f"{path} already has a token named {taken[0]!r}. Give another --name, with a --scope.")
    write_tokens(path, [*kept, *(token for token, _ in made)])
    if as_json:
        print_json({token.name: secret for token, secret in made})
        return
    print_table(["name", "scope", "token"], ([token.name, token.scope, secret] for token, secret in made))
    say()
    say(f"Copy now: {path} keeps only hashes. Agents and commands take a token in TRUEPATH_TOKEN.")


@app.command("list")
def list_(tokens: options.Tokens = None, data: options.Data = None, as_json: options.Json = False) -> None:
    """List the tokens' names and scopes."""
    path = _file(tokens, data)
    kept = read_tokens(path) if path.exists() else []
    if as_json:
        print_json([{"name": each.name, "scope": each.scope} for each in kept])
    elif kept:
        print_table(["name", "scope"], ([each.name, each.scope] for each in kept))
    else:
        say(f"There are no tokens in {path}.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME")], tokens: options.Tokens = None, data: options.Data = None
) -> None:
    """Withdraw a token, and end the browser sessions that began with it."""
    kept = read_tokens(path := _file(tokens, data))
    if all(each.name != name for each in kept):
        raise UserError(f"{path} has no token named {name!r}. See `truepath tokens list`.")
    write_tokens(path, (each for each in kept if each.name != name))
    say(f"Revoked {name}.")


def _file(tokens: Path | None, data: Path | None) -> Path:
    return tokens or (data or default_data()) / TOKENS_FILE

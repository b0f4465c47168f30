"""Commands for the tokens that open the console and the API."""

from typing import Annotated, Literal

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from
from fraudgate_stream.cli.operator_options import author_or_user

app = typer.Typer(help="Give and take access to the console and the API.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The holder's name in the history.")],
    role: Annotated[Literal["viewer", "operator"], typer.Option(help="Its rights.")] = "viewer",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token. It is shown once, and only its hash is kept."""
    from fraudgate_stream.operations.tokens import Tokens, sign_in_link

    settings = settings_from(config)
    token = Tokens(settings).create(name, role, author_or_user(None))
    link = sign_in_link(settings.console, token)
    if as_json:
        print_json({"name": name, "role": role, "token": token, "link": link})
    else:
        print(f"Token for {name} ({role}), shown only now:\n  {token}\nSign in at:\n  {link}")


@app.command("list")
def list_tokens(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List who has a token."""
    from fraudgate_stream.operations.printing import print_holders
    from fraudgate_stream.operations.tokens import Tokens

    (print_json if as_json else print_holders)(Tokens(settings_from(config)).holders())


@app.command()
def revoke(name: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Delete a token, which stops working at once."""
    from fraudgate_stream.operations.tokens import Tokens

    Tokens(settings_from(config)).revoke(name)
    print_json({"revoked": name}) if as_json else print(f"Revoked the token of {name}.")

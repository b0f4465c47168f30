"""Commands that answer the worker's proposals."""

from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json
from fraudgate_stream.cli.operator_options import AuthorOption, ReasonOption, editor, report_change

if TYPE_CHECKING:
    from fraudgate_stream.operations.editor import Editor
    from fraudgate_stream.operations.proposals import Proposals

app = typer.Typer(help="Accept or reject the worker's proposals.", no_args_is_help=True)

IdArgument = Annotated[str, typer.Argument(help="As `proposals show` gives it.")]


def _proposals(operator: "Editor") -> "Proposals":
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.operations.proposals import Proposals

    return Proposals(operator.settings, operator.store, Archive(operator.settings.archive))


@app.command()
def show(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the proposal that waits for an answer, with its evidence."""
    from fraudgate_stream.operations.printing import print_difference, print_run
    from fraudgate_stream.operations.proposals import SHORT_ID

    onlooker = editor(config, None, None, dry_run=True)
    proposals = _proposals(onlooker)
    run = proposals.waiting()
    if as_json:
        print_json(run)
    elif run is None:
        print("No proposal waits for an answer.")
    else:
        print_run(run)
        print_difference(proposals.accept(onlooker, run.id).difference)
        print(f"Answer with `fraudgate proposals accept {run.id[:SHORT_ID]}`, or `reject`.")


@app.command()
def accept(
    id: IdArgument,
    reason: ReasonOption = "",
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a proposal's thresholds. Overrides stay."""
    operator = editor(config, author, None)
    report_change(_proposals(operator).accept(operator, id, reason), as_json)


@app.command()
def reject(
    id: IdArgument,
    reason: ReasonOption = "",
    author: AuthorOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Close a proposal without publishing it."""
    operator = editor(config, author, None)
    _proposals(operator).reject(id, operator.author, reason)
    print_json({"rejected": id}) if as_json else print("Rejected. The policy stays as it is.")

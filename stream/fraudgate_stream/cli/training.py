"""The train command."""

from pathlib import Path
from typing import Annotated

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from

app = typer.Typer()


@app.command()
def train(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Labelled CSV, JSON Lines or Parquet.")
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for model.joblib, threshold.json and report.html.")
    ] = Path("model"),
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Never learn from it. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Learn from it, though it looks like an id or a leak."),
    ] = None,
    in_file_order: Annotated[
        bool, typer.Option("--in-file-order", help="The rows have no time, and come oldest first.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on labelled transactions and choose its thresholds."""
    from fraudgate.io.input_file import read_file
    from fraudgate.offline import train as training
    from fraudgate_stream.cli.terminal import print_assessment, print_warnings, progress
    from fraudgate_stream.operations.files import check_outputs

    settings = settings_from(config)
    check_outputs([file], [out / name for name in training.FILES])
    out.mkdir(parents=True, exist_ok=True)
    with progress() as step:
        step("Reading")
        result = training.train(
            read_file(file, settings.fields),
            settings.blank_policy(),
            settings.limits,
            exclude=exclude or (),
            keep=keep or (),
            in_file_order=in_file_order,
            step=step,
        )
        step("Writing the report")
        written = result.write(out, source=file.name)
    print_warnings(result.warnings)
    if as_json:
        print_json(result.summary())
        return
    sizes = ", ".join(f"{count:,} for {part}" for part, count in result.rows.items())
    print(f"Model {result.model.hash} has {len(result.model.inputs)} inputs. Rows: {sizes}.")
    print(f"Inputs: {', '.join(repr(each.name) for each in result.model.inputs)}.")
    for name, reason in result.left_out.items():
        print(f"Left out {name!r}: {reason}.")
    print_assessment(result.assessment)
    print(f"Wrote {', '.join(map(str, written))}")

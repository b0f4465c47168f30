"""Commands that set up and run the screening service."""

import typer

from fraudgate_stream.cli.common import ConfigOption, JsonOption, print_json, settings_from

app = typer.Typer()


@app.command()
def init(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Create the Kafka topics. Existing ones stay as they are."""
    import asyncio

    from fraudgate_stream.kafka.topics import create_topics

    topics = asyncio.run(create_topics(settings_from(config)))
    outcomes = {name: "created" if is_new else "exists" for name, is_new in topics.items()}
    if as_json:
        print_json(outcomes)
    else:
        print("\n".join(f"{outcome:8} {name}" for name, outcome in outcomes.items()))


@app.command()
def screen(config: ConfigOption = None) -> None:
    """Decide each transaction under the live policy, until stopped."""
    from fraudgate_stream.screen.process import ScreenProcess
    from fraudgate_stream.transport.agent import serve

    serve(ScreenProcess(settings_from(config)).run())

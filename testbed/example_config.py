"""Writes config/fraudgate.toml from the settings themselves: `python -m testbed.example_config`."""

import json
import textwrap
from pathlib import Path

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from fraudgate.policy.profiles import Profile
from fraudgate_stream.settings import Settings

PATH = Path(__file__).parents[1] / "config" / "fraudgate.toml"
PREFACE = """\
# Every setting of fraudgate, at its default. Keys that are commented out have no default value.
# Name your file with --config or FRAUDGATE_CONFIG, and keep in it only what you change.
# The environment overrides any key: FRAUDGATE_KAFKA__BROKERS sets brokers under [kafka].
# An unknown key is an error. Relative paths start from the working directory.
"""


def render():
    lines = [PREFACE]
    for name, section in Settings.model_fields.items():
        if name == "profiles":
            lines += [*_profile_example(), ""]
            continue
        lines += [f"[{name}]", *_comment(section.annotation.__doc__)]
        for key, field in section.annotation.model_fields.items():
            lines += [*_comment(field.description), _assignment(key, field)]
        lines.append("")
    return "\n".join(lines)


def _profile_example():
    yield "# A section for each key to remember. It gives inputs such as profiles.card.count_1h."
    yield "# [profiles.card]"
    for key, field in Profile.model_fields.items():
        yield from _comment(field.description)
        yield f"# {key} = {json.dumps(field.examples[0] if field.examples else field.default)}"


def _comment(text):
    return textwrap.wrap(text or "", 100, initial_indent="# ", subsequent_indent="# ")


def _assignment(key, field):
    value = field.default
    if value is None:
        return f"# {key} = {json.dumps(field.examples[0]) if field.examples else '...'}"
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    return f"{key} = {json.dumps(to_jsonable_python(value))}"


if __name__ == "__main__":
    PATH.write_text(render())

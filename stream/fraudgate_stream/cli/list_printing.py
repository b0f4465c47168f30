"""Lists and their changes, written for a terminal."""

from fraudgate_stream.cli.printing import format_time, print_rows, say
from fraudgate_stream.operations.lists import ListContents, ListEdit, ListSummary


def _counts(edit: ListEdit) -> str:
    counts = {"added": edit.added, "renewed": edit.renewed, "removed": edit.removed}
    text = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    until = f", until {format_time(edit.expires_at)}" if edit.expires_at else ""
    return (text or "nothing new") + until + ("" if edit.finished else " (unfinished)")


def print_edit(edit: ListEdit) -> None:
    if edit.action == "delete":
        say(f"Deleted list {edit.list}: {_counts(edit)}.")
    else:
        size = "" if edit.size is None else f" It now has {edit.size:,}."
        say(f"List {edit.list}: {_counts(edit)}.{size}")


def print_edits(edits: list[ListEdit]) -> None:
    if not edits:
        say("No list has been made yet.")
    print_rows(
        ("Time", "List", "Author", "Change", "Values", "Reason"),
        ((format_time(x.at), x.list, x.author, x.action, _counts(x), x.reason) for x in edits),
    )


def print_summaries(summaries: list[ListSummary]) -> None:
    if not summaries:
        say("There is no list. `fraudgate lists add` or `import` makes one.")
    print_rows(
        ("List", "Values", "Rules", "Changed", "By"),
        (
            (
                each.name,
                f"{'' if each.counted else 'up to '}{each.size:,}",
                ", ".join(each.rules),
                format_time(each.last_change.at)
                + " (unfinished)" * (not each.last_change.finished),
                each.last_change.author,
            )
            for each in summaries
        ),
    )


def print_contents(contents: ListContents, asked_for: int) -> None:
    of = f" of the {asked_for:,} asked for" if asked_for else ""
    shown = f" The first {len(contents.values):,}:" * (len(contents.values) < contents.matches)
    say(f"Values on list {contents.name}: {contents.matches:,}{of}.{shown}")
    print_rows(
        ("Value", "Expires"),
        ((each.value, format_time(each.expires_at) or "never") for each in contents.values),
    )

"""`fraudgate reviews`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate_stream.cli.common import (
    ConfigOption,
    LimitOption,
    Reply,
    author_or_user,
    command,
    settings_from,
)

if TYPE_CHECKING:
    from fraudgate_stream.operations.reviews import CaseView, ReviewQueue

app = typer.Typer(help="Work the queue of payments that wait for review.", no_args_is_help=True)
IdArgument = Annotated[str, typer.Argument(help="The transaction's id.")]
NoteOption = Annotated[str, typer.Option("--note", help="Why, for whoever looks at it later.")]
ReviewerOption = Annotated[
    str | None, typer.Option("--author", help="The reviewer's name. Default: your user name.")
]


def queue_from(config: ConfigOption = None) -> "ReviewQueue":
    from fraudgate_stream.operations.reviews import ReviewQueue

    return ReviewQueue(settings_from(config))


@command(app, "list", given=queue_from)
def list_cases(queue: "ReviewQueue", limit: LimitOption = 20) -> Reply:
    """List the open cases, the most money first."""
    from fraudgate_stream.cli.review_printing import print_listing

    return Reply(queue.listing(limit), print_listing)


@command(app, "next", given=queue_from)
def claim_next(queue: "ReviewQueue", author: ReviewerOption = None) -> Reply:
    """Claim the free case with the most money at stake, or the one that you hold, and show it."""
    case = queue.claim_next(author_or_user(author))
    return _in_context(queue, case) if case else Reply(None, "No case is free.")


@command(app, given=queue_from)
def show(queue: "ReviewQueue", id: IdArgument) -> Reply:
    """Show a case, without claiming it."""
    return _in_context(queue, queue.case(id))


@command(app, given=queue_from)
def approve(
    queue: "ReviewQueue", id: IdArgument, note: NoteOption = "", author: ReviewerOption = None
) -> Reply:
    """Allow the payment."""
    return _outcome(queue.answer(id, author_or_user(author), "approve", note))


@command(app, given=queue_from)
def decline(
    queue: "ReviewQueue", id: IdArgument, note: NoteOption = "", author: ReviewerOption = None
) -> Reply:
    """Block the payment."""
    return _outcome(queue.answer(id, author_or_user(author), "decline", note))


@command(app, given=queue_from)
def release(queue: "ReviewQueue", id: IdArgument, author: ReviewerOption = None) -> Reply:
    """Give a case that you hold back to the queue."""
    return _outcome(queue.release(id, author_or_user(author)))


def _outcome(case: "CaseView") -> Reply:
    from fraudgate_stream.cli.printing import print_case_state

    return Reply(case, print_case_state)


def _in_context(queue: "ReviewQueue", case: "CaseView") -> Reply:
    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.cli.review_printing import print_context
    from fraudgate_stream.operations.review_context import context_of
    from fraudgate_stream.policy_store.policies import PolicyStore

    settings = queue.settings
    return Reply(context_of(case, PolicyStore(settings), Archive(settings.archive)), print_context)

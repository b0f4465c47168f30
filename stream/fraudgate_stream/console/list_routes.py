"""The routes under `/api/lists`."""

import re
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import Field, StrictInt, StrictStr

from fraudgate.errors import FraudgateError
from fraudgate.types import Document
from fraudgate_stream.console.routes import Caller, Limit, System
from fraudgate_stream.operations import lists
from fraudgate_stream.operations.lists import ListContents, ListEdit, ListEditor, ListSummary

list_router = APIRouter(prefix="/lists", tags=["lists"])
_SUFFIXES = re.compile(r"(?:\.[A-Za-z]{1,8}){0,2}\Z")


class Removal(Document):
    values: list[StrictStr | StrictInt] = Field(fail_fast=True)
    reason: str = Field("", description="Why, for the history")

    @property
    def texts(self) -> list[str]:
        return list(map(str, self.values))


class Addition(Removal):
    expires: str | None = Field(None, description="Such as 30m, 4h or 7d, or a time with its zone")


@list_router.get("")
def list_lists(system: System) -> list[ListSummary]:
    """Every list, with its size and the rules that name it."""
    return lists.all_lists(system.settings)


@list_router.get("/{name}")
def show_list(
    name: str, system: System, value: Annotated[tuple[str, ...], Query()] = (), limit: Limit = 50
) -> ListContents:
    """A list's first values, or those of the given ones that are on it."""
    return lists.show_list(system.settings, name, value, limit)


@list_router.get("/{name}/history")
def show_list_history(name: str, system: System, limit: Limit = 20) -> list[ListEdit]:
    """A list's changes, newest first."""
    return lists.list_history(system.settings, name, limit)


@list_router.post("/{name}/add")
def add_to_list(name: str, request: Addition, system: System, caller: Caller) -> ListEdit:
    """Add values, and make the list if need be. A value that is there takes the new expiry."""
    editor = ListEditor(system.settings, caller.name)
    return editor.add(name, request.texts, request.reason, request.expires)


@list_router.post("/{name}/remove")
def remove_from_list(name: str, request: Removal, system: System, caller: Caller) -> ListEdit:
    """Take values off a list."""
    return ListEditor(system.settings, caller.name).remove(name, request.texts, request.reason)


@list_router.post("/{name}/import")
def import_list(
    name: str,
    content: Annotated[bytes, Body(media_type="application/octet-stream")],
    system: System,
    caller: Caller,
    file: Annotated[str, Query(max_length=255, description="Its name tells its format")] = "a.txt",
    column: str | None = None,
    replace: bool = False,
    confirmed: Annotated[bool, Query(description="The list may shrink by half")] = False,
    reason: str = "",
    expires: str | None = None,
) -> ListEdit:
    """Add the values of the file that is the body, and make the list if need be."""
    editor = ListEditor(system.settings, caller.name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload" + _SUFFIXES.findall(file)[0])
        path.write_bytes(content)
        try:
            return editor.import_file(name, path, column, replace, reason, expires, confirmed)
        except FraudgateError as error:
            error.args = (str(error).replace(str(path), file),)
            raise


@list_router.delete("/{name}")
def delete_list(name: str, system: System, caller: Caller, reason: str = "") -> ListEdit:
    """Delete a list that no rule names. Its history stays."""
    return ListEditor(system.settings, caller.name).delete(name, reason)

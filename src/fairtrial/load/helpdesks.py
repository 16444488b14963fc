"""Exports from Zendesk and Freshdesk, where all but a ticket's first message is the answer."""

import re
from collections.abc import Collection, Iterable

from fairtrial.core.values import Json
from fairtrial.load.fields import column_key

# Freshdesk has both, and its `description` is HTML.
OPENINGS = ("description_text", "description")
THREADS = ("comments", "conversations")
ZENDESK_COLUMNS = {
    *("requester", "requester_id", "submitter", "assignee", "group", "via", "ticket_type"),
    *("solved_at", "satisfaction_score", "reopens", "replies"),
}
MESSAGE_WORDS = re.compile("description|body|message|comment|text|input")
NO_MESSAGES = (
    "this looks like Zendesk's CSV export, which leaves out what customers wrote. Export the "
    "tickets as JSON instead: that has each one's description."
)


def is_zendesk_table(names: Iterable[str]) -> bool:
    keys = set(map(column_key, names))
    is_wordless = not any(map(MESSAGE_WORDS.search, keys))
    return "subject" in keys and len(keys & ZENDESK_COLUMNS) > 2 and is_wordless


def opening_of(keys: Collection[str]) -> str | None:
    """The field that has the first message, if these are the keys of an exported ticket."""
    return next((key for key in OPENINGS if key in keys), None) if "subject" in keys else None


def check_input(columns: Iterable[str], ticket: dict[str, Json]) -> None:
    """Raises ValueError where these columns would show the agent a reply or a private note."""
    if (opening := opening_of(ticket)) is None:
        return
    for column in columns:
        head, *steps = column_key(column).split(".")
        # Zendesk's description is its first comment. Freshdesk's thread starts after it.
        is_first = head in OPENINGS or (head == "comments" and steps[:1] == ["0"])
        if head in THREADS and not is_first:
            raise ValueError(
                f'"{column}" holds later replies and private notes, which give the answer away. '
                f'Take it out of input: the first message is in "{opening}".'
            )
        if is_first and _opens_privately(ticket.get("comments")):
            raise ValueError("this ticket opens with a private note, not a message. Remove it.")


def _opens_privately(comments: Json) -> bool:
    first = comments[0] if isinstance(comments, list) and comments else None
    return isinstance(first, dict) and first.get("public") is False

"""What the user is told when a dataset is made."""

from __future__ import annotations

from .reader.member import FilledMember, Member


def opening_warnings(member: Member) -> list[str]:
    if not isinstance(member, FilledMember):
        return []
    texts = [member.index.short_episodes_warning()]
    return [text for text in texts if text is not None]

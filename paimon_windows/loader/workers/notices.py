"""Carries the warnings and logs of worker processes to the trainer, whose filters and handlers deal with them."""

from __future__ import annotations

import logging
import re
import warnings
from dataclasses import dataclass, field

logger = logging.getLogger("paimon_windows")


@dataclass
class Notices:
    warnings: list[tuple[type[Warning], str]] = field(default_factory=list)
    logs: list[tuple[int, str]] = field(default_factory=list)  # each with its level


class NoticeCollector(logging.Handler):
    """In a worker. Once it is made, the process shows no warning and none of our logs by itself."""

    def __init__(self) -> None:
        super().__init__()
        self._notices = Notices()
        warnings.showwarning = self._note_warning
        logger.addHandler(self)
        logger.propagate = False

    def _note_warning(self, message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        self._notices.warnings.append((category, str(message)))

    def emit(self, record: logging.LogRecord) -> None:
        self._notices.logs.append((record.levelno, record.getMessage()))

    def take(self) -> Notices | None:
        """Those since the last call, if there are any."""
        notices = self._notices
        if not notices.warnings and not notices.logs:
            return None
        self._notices = Notices()
        return notices


class NoticeRepeater:
    """In the trainer. Each worker warns of a thing once, and the user hears of it once in all."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def repeat(self, notices: Notices) -> None:
        for level, text in notices.logs:
            logger.log(level, "%s", text)
        for category, text in notices.warnings:
            topic = re.sub(r"[\d,]", "", text)  # the workers' texts differ in their numbers
            if topic not in self._topics:
                self._topics.add(topic)
                warnings.warn(text, category, stacklevel=2)

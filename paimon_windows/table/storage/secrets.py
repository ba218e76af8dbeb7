"""Which options and which parts of an address are secret, and how to write a text without them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"
_SECRET_OPTION = re.compile(
    "secret|token$|password|credential|authorization|cookie|(access|account|api|private).?key", re.IGNORECASE
)
_USER_INFO = re.compile(r"(?<=://)[^/@\s]*@")
_QUERY = re.compile(r"\?[\w.-]+=[^\s'\")]*")  # of a signed address


def is_secret(option: str) -> bool:
    return bool(_SECRET_OPTION.search(option))


def redact(text: str, options: Mapping[str, Any]) -> str:
    for option, value in options.items():
        # Shorter values are dummies, and replacing them would only garble the text.
        if is_secret(option) and len(str(value)) >= 6:
            text = text.replace(str(value), HIDDEN)
    return _QUERY.sub(f"?{HIDDEN}", _USER_INFO.sub(f"{HIDDEN}@", text))


def redacted_options(options: Mapping[str, Any]) -> dict[str, str]:
    return {key: HIDDEN if is_secret(key) else redact(str(value), options) for key, value in options.items()}

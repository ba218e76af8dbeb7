"""Which options and which parts of an address are secret, and how to write a text without them."""

from __future__ import annotations

import re
from collections.abc import Mapping

HIDDEN = "***"
_SHORTEST_SECRET = 6  # shorter values are dummies, and replacing them would only garble a text
_SECRET_OPTION = re.compile(
    "secret|token$|password|credential|authorization|cookie|(access|account|api|private).?key", re.IGNORECASE
)
_USER_INFO = re.compile(r"(?<=://)[^/@\s]*@")
_QUERY = re.compile(r"\?[\w.-]+=[^\s'\")]*")  # of a signed address


def is_secret(option: str) -> bool:
    return bool(_SECRET_OPTION.search(option))


def redact(text: str, options: Mapping[str, object]) -> str:
    for option, value in options.items():
        if is_secret(option) and len(str(value)) >= _SHORTEST_SECRET:
            text = text.replace(str(value), HIDDEN)
    text = _USER_INFO.sub(f"{HIDDEN}@", text)
    return _QUERY.sub(f"?{HIDDEN}", text)


def redacted_options(options: Mapping[str, object]) -> dict[str, str]:
    shown = {}
    for key, value in options.items():
        if is_secret(key):
            shown[key] = HIDDEN
        else:
            shown[key] = redact(str(value), options)
    return shown

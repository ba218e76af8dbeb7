"""A plug-in that makes `lerobot-train` read a table, in this library's order and with its workers and cache.

    lerobot-train --dataset.discover_packages_path=paimon_windows.lerobot --dataset.root=file:///data/robots.db/arm ...

Importing it registers a reader with LeRobot, and replaces the functions of the training script that `hooks` lists.
"""

from .compatibility import require_known_version

require_known_version()  # before the imports that another version would fail at, with no word of why

from .hooks import install  # noqa: E402

install()

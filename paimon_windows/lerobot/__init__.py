"""A plug-in that makes `lerobot-train` read a table, in this library's order and with its workers and cache.

    lerobot-train --dataset.discover_packages_path=paimon_windows.lerobot --dataset.root=file:///data/robots.db/arm ...

Importing it registers a reader with LeRobot, and replaces the functions of the training script that `hooks` lists.
"""

from .compatibility import changed, require_known_version

require_known_version()  # before the imports that another version would fail at, with no word of why

try:
    from .hooks import install
except ImportError as error:
    raise changed(f"an import fails: {error}") from error

install()

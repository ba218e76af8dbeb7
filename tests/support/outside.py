"""Test data that is not part of the project."""

import os

import pytest


def present(path):
    """`path`, if it exists. Without it the test is skipped, except in CI, where it fails."""
    if not path.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{path} is missing")
    return path

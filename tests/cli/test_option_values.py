"""No flag of any command loses a value without a word."""

import click
import pytest
from click.testing import CliRunner

from paimon_windows.cli import option_values
from paimon_windows.cli.main import main

VALUES = {"image": ("8x8", "9x9"), "raw": ("8", "9")}


def all_flags(command, words=()):
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from all_flags(command.get_command(context, name), (*words, name))
    for option in command.params:
        if option.metavar:
            yield words, option


def test_a_key_with_two_values_is_refused_by_every_command():
    found = [(words, option) for words, option in all_flags(main) if option.multiple and "=" in option.metavar]
    found = [(words, option) for words, option in found if option.name != "join"]  # which gives a list
    assert {"features", "rename", "offsets", "image", "storage_option"} <= {option.name for _, option in found}
    for words, option in found:
        first, second = VALUES.get(option.name, ("1234", "5678"))
        flag = option.opts[0]
        result = CliRunner().invoke(main, [*words, flag, f"key={first}", flag, f"key={second}"])
        assert result.exit_code == 2 and "'key' twice" in result.output, (words, flag, result.output)
        assert "5678" not in result.output  # it may be a secret


def test_a_second_filter_does_not_replace_the_first():
    found = [(words, option.opts[0]) for words, option in all_flags(main) if option.metavar == "SQL"]
    assert (("delete",), "--where") in found
    for words, flag in found:
        result = CliRunner().invoke(main, [*words, flag, "a = 1", flag, "b = 2"])
        assert result.exit_code == 2 and "AND or OR" in result.output, (words, flag, result.output)


@pytest.mark.parametrize("text", ["8x8:9x9", "RGB:L", "8x8:fit=pad:fit=crop"])
def test_a_setting_of_an_image_is_given_once(text):
    with pytest.raises(ValueError, match="twice"):
        option_values.encoded_image(text)


def test_a_space_after_a_features_comma_is_named():
    result = CliRunner().invoke(main, ["import", "rosbag", "bags", "table", "--feature", "action=arm,", "gripper"])
    assert "no space after a comma" in result.output

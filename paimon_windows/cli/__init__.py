"""The `paimon-windows` command.

`main.py` lists the files that hold the commands. All of those share `options.py` with `option_values.py`, `target.py`
and `terminal.py`. Each folder serves certain commands, and its own docstring says which.
"""

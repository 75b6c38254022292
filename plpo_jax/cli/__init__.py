"""The `plpo` command. Each command is a module with an `Options` dataclass, and `run`, which does the slow imports.

`main` finds and runs a command, and `options` parses its flags. `inputs` and `attempts` hold shared options.
"""

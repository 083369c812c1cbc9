"""Draws programs that try to break backend="pypto", and checks them against eager mode.

`python -m tests.generators.messages FIRST_SEED COUNT` runs each program's generated loops, and
counts what it has reached. With `--inductor` the rest of the graph is Inductor's code too.
"""

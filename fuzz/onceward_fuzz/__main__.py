"""Runs the `onceward` command as `python -m onceward_fuzz`."""

from onceward_fuzz.cli import main

main(prog_name="onceward")

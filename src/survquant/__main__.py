"""Runs the command line as `python -m survquant`."""

from survquant.cli.main import main

main()

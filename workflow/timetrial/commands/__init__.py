"""The `timetrial` command: cli.py declares the flags, and each subcommand has a file."""

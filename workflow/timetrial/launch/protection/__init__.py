"""Keep a command from changing the user's files. docs/reference/writes.md gives the rules.

`workspace.py` lays out the files of one run, and `methods.py` finds what this system can enforce.
`start.py` runs in front of the command, and calls `overlay.py` or `landlock.py`. Those import only
the standard library, and `system.py`.
"""

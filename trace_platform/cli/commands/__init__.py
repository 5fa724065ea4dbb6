"""One module a command, or a group of them. Each has an `app`, which the main command includes.

A command imports what it needs inside its function, so that `--help` stays quick.
"""

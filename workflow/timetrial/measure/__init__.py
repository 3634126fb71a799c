"""The timed process. docs/how-a-run-works.md follows a run through these files.

It imports only the standard library, torch, and the libraries of the run's task.
"""

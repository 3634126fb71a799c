"""Plumbing that every part uses: errors, files, locks, and what this machine has."""

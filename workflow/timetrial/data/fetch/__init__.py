"""Bring data onto this machine: downloads, archives and the embedded datasets."""

"""Joining spans into runs. Importing the package itself loads no database code."""

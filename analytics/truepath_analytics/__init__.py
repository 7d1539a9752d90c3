"""Runs, their scores, and the jobs that keep both up to date."""

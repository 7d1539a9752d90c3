"""Trace agent code for Truepath."""

"""Fidelity-drop detection and incidents, which are pure, and their storage and delivery, which are not."""

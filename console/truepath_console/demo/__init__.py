"""Simulated payment agents, and the template that they are held to."""

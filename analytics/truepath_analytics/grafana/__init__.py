"""Dashboards and alert rules for Grafana, from one definition: pushed through its API, or written as files."""

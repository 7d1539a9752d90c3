"""The command line, HTTP API, pages and demo: where the parts are wired together."""

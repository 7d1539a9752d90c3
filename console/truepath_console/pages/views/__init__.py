"""Each module's `attach(router, services)` adds the routes of one part of the console."""

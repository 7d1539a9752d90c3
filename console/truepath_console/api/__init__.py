"""The HTTP API. Each module's `attach(app, services)` adds its routes, and schedules the jobs behind them."""

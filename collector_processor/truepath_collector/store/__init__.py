"""The ClickHouse store: connections, migrations, and the tables of spans and documents."""

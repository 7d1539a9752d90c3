from truepath_console import options


def rescore(
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
) -> None:
    """Score stored runs again with today's templates. It notifies nobody."""
    from truepath_analytics.runs.table import Selection
    from truepath_console.sources import open_source

    with open_source(None, server, data) as source:
        runs = source.rescore(Selection(workflow=workflow, version=version))
    print(f"{runs:,} runs are queued to be scored again.")

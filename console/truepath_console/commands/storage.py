import time
from dataclasses import asdict

from truepath_console import options


def storage(server: options.Server = None, data: options.Data = None, as_json: options.Json = False) -> None:
    """Show how much disk the store takes, and how long it keeps things."""
    from truepath_collector.store.usage import usage
    from truepath_console.reports.sizes import size
    from truepath_console.reports.terminal import print_json, print_table, say
    from truepath_console.sources import StoreSource, open_either

    with open_either(server, data) as source:
        used = asdict(usage(source.database)) if isinstance(source, StoreSource) else source.json("GET", "/api/storage")
    if as_json:
        print_json(used)
        return
    tables = sorted(used["tables"].items(), key=lambda item: -item[1]["bytes"])
    rows = ([name, each["rows"], each["parts"], size(each["bytes"])] for name, each in tables)
    print_table(["table", "rows", "parts", "disk"], rows)
    say()
    say(f"{source} takes {size(sum(each['bytes'] for _, each in tables))}, and {size(used['free_bytes'])} is free.")
    if used["oldest_span"]:
        say(f"Its oldest span came on {time.strftime('%Y-%m-%d', time.gmtime(used['oldest_span']))}.")
    if "keep_spans" in used:
        spans, scores = (f"{days} days" if days else "ever" for days in (used["keep_spans"], used["keep_scores"]))
        say(f"Spans are kept for {spans} (--keep-spans), and scores for {scores} (--keep-scores).")

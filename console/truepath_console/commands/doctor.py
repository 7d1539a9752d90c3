from typing import Annotated

import typer

from truepath_console import options


def doctor(
    server: options.Server = None,
    test_alert: Annotated[bool, typer.Option("--test-alert", help="Also send each destination a message.")] = False,
    as_json: options.Json = False,
) -> None:
    """Check the path from decorator to alert, and name what is wrong. Run it where your agents run."""
    from truepath_console.diagnosis import diagnose
    from truepath_console.reports.terminal import print_json, say

    findings = []
    for finding in diagnose(server, notify=test_alert):
        findings.append(finding)
        if not as_json:
            say(f"{finding.state:<11}{finding.stage:<12}{finding.words}")
    if as_json:
        print_json(findings)
    states = {finding.state for finding in findings}
    raise typer.Exit(1 if "failed" in states else 3 if "unchecked" in states else 0)

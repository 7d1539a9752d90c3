# A release gate. Copy this to .github/workflows/, then change the lines marked EDIT.
#
# It runs your evaluation on the base branch and on the pull request, and fails the job unless the pull request is
# shown to be no worse. See docs/release-gate.md.
name: Agent release gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      TRUEPATH_REPOSITORY: https://example.com/your/truepath.git # EDIT: where you install Truepath from
      TEMPLATE: templates/standard_payment.yaml # EDIT
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline
      - uses: actions/checkout@v4
        with:
          path: candidate
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "truepath[server] @ git+$TRUEPATH_REPOSITORY"

      - name: Record both versions
        run: |
          for side in baseline candidate; do
            truepath serve --data "$RUNNER_TEMP/$side" &
            server=$!
            curl --silent --fail --retry 30 --retry-delay 1 --retry-connrefused http://localhost:4318/healthz
            # EDIT: run each task several times, with truepath.run(..., task_id=...) so that the two sides pair up.
            # End with truepath.flush(60). Each side has its own spool, so leftover spans cannot reach the other.
            (cd "$side" && TRUEPATH_SPOOL_DIR="$RUNNER_TEMP/$side-spool" python evaluate.py)
            kill "$server" && wait "$server"
            truepath export --data "$RUNNER_TEMP/$side" > "$side.jsonl"
          done

      # Both are held to the base branch's template, so that a pull request cannot pass by loosening it.
      # Status 3 is "inconclusive", and fails the job. To let it through, append: || [ $? -eq 3 ]
      - name: Compare
        run: >
          truepath compare baseline.jsonl candidate.jsonl --template "baseline/$TEMPLATE" --tolerance 0.02
          --junit truepath.xml --markdown "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: truepath
          path: truepath.xml

"""`truepath consistency` on a terminal, and the divergence of two runs."""

from itertools import zip_longest
from typing import Any

from truepath_analytics.consistency import Consistency, TaskConsistency, fingerprints, first_divergence
from truepath_analytics.consistency.tasks import DIAGNOSES
from truepath_analytics.observations import as_json, attempt_of
from truepath_analytics.runs.model import Run
from truepath_console.reports.terminal import counted, print_table, say, visible

_DIVERGENCES = 3


def print_report(report: Consistency, show: int) -> None:
    summary = report.summary
    say(f"{counted(summary.runs, 'run')}, {counted(summary.repeated_tasks, 'task')} run more than once.")
    say(report.words)
    if not summary.repeated_tasks:
        return
    say()
    measures = {
        "reproducibility score": summary.score,
        "sequence similarity (TSS)": summary.sequence_similarity,
        "runs on the commonest path": summary.modal_share,
        "same tool at each position": summary.position_agreement,
        "argument consistency": summary.argument_consistency,
        "outputs: equal": summary.output_exact,
        "outputs: ROUGE-L": summary.output_rouge_l,
        "outputs: TF-IDF cosine": summary.output_tfidf_cosine,
        "outputs: embedding cosine": summary.output_embedding_cosine,
        "success rate": summary.success_rate,
        "variance of success": summary.success_variance,
    }
    print_table(("measure", "mean over tasks"), [row for row in measures.items() if row[1] is not None])
    say()
    say(
        "Tasks by level: " + ", ".join(f"{count:,} {_level(level)}" for level, count in summary.levels.items() if count)
    )
    say(
        "Tasks by distinct paths: "
        + ", ".join(f"{n:,} with {paths}" for paths, n in summary.distinct_sequences.items())
    )
    if tasks := [task for task in report.tasks if task.runs > 1][:show]:
        say()
        say("Least reproducible (see one with --task ID)")
        print_table(("task", "runs", "paths", "score", "TSS", "arguments", "success", "diagnosis"), map(_row, tasks))
        say()
        for task in tasks[:_DIVERGENCES]:
            if task.divergence:
                say(f"Task {task.task_id}: {task.divergence.words}")


def _level(level: str) -> str:
    return "at no level" if level == "none" else level.replace("_", " ")


def _row(task: TaskConsistency) -> tuple[object, ...]:
    figures = task.score, task.sequence_similarity, task.argument_consistency, task.success_rate
    return task.task_id, task.runs, task.distinct_sequences, *figures, task.diagnosis and DIAGNOSES[task.diagnosis]


def print_task(task: TaskConsistency) -> None:
    paths = counted(task.distinct_sequences, "path")
    say(f"Task {task.task_id} of {task.workflow}: {counted(task.runs, 'run')}, {paths}.")
    say(task.words)
    if task.score is not None and task.level:
        say(f"Score {task.score:.3f}; {_level(task.level)}; mean edit distance {task.edit_distance:.1f}.")
    if task.divergence:
        say(task.divergence.words)
    say()
    variants = [
        (v.fingerprint, v.runs, v.successes, v.example, " → ".join(v.steps) or "(no steps)") for v in task.variants
    ]
    print_table(("path", "runs", "successes", "example", "steps"), variants)
    if task.choices:
        say()
        print_table(
            ("step", "commonest choice", "share"), [(c.position, c.step or "(stopped)", c.share) for c in task.choices]
        )


def divergence_of(first: Run, second: Run) -> dict[str, Any]:
    attempts = attempt_of(first), attempt_of(second)
    found = first_divergence(*attempts)
    words = found.words if found else "The two runs have the same steps, arguments and output, as far as recorded."
    runs = [{"id": run.id, "steps": run.steps, "fingerprints": fingerprints(run)} for run in attempts]
    return as_json({"divergence": found, "words": words, "runs": runs})


def print_divergence(parted: dict[str, Any]) -> None:
    say(parted["words"])
    first, second = parted["runs"]
    position = parted["divergence"] and parted["divergence"]["position"]
    steps = enumerate(zip_longest(first["steps"], second["steps"]), 1)
    rows = [(step, *names, "← they part here" if step == position else " ") for step, names in steps]
    if rows:
        say()
        print_table(("step", visible(first["id"]), visible(second["id"]), ""), rows)

"""The short table of results that a command prints and a Prefect run shows."""

from chaml_core.evaluation.ranks import METHODS, MODEL
from chaml_core.evaluation.summary import Summary
from chaml_core.reports.tables import text_table
from chaml_core.runtime.text import counted

COLUMNS = {"hr_at_5": "HR@5", "hr_at_10": "HR@10", "ndcg_at_5": "NDCG@5", "ndcg_at_10": "NDCG@10", "mrr": "MRR"}
PROTOCOL_TITLES = {"full": "Whole catalogue", "sampled": "Among 1 + 100"}


def result_rows(summary: Summary) -> list[dict[str, str]]:
    return [
        {"Ranking": title, "Method": method}
        | {heading: f"{summary.overall.metrics[protocol][method][name]:.3f}" for name, heading in COLUMNS.items()}
        for protocol, title in PROTOCOL_TITLES.items()
        for method in METHODS
    ]


def conclusion(summary: Summary | None) -> str:
    if summary is None:
        return "The model was not tested: no target city has a held-out event with a history."
    overall = summary.overall
    return (
        f"{overall.verdict} ({overall.best_rule}): NDCG@10 {overall.ndcg(MODEL):.3f} against "
        f"{overall.ndcg(overall.best_rule):.3f}, {overall.lead}."
    )


def results_text(summary: Summary | None, label: str = "") -> str:
    if summary is None:
        return conclusion(summary)
    overall = summary.overall
    cities = f"{len(summary.by_city)} {'city' if len(summary.by_city) == 1 else 'cities'}"
    scope = f"{counted(overall.requests, 'request')} of {counted(overall.users, 'user')} in {cities}"
    tables = []
    for title in PROTOCOL_TITLES.values():
        cells = [list(row.values())[1:] for row in result_rows(summary) if row["Ranking"] == title]
        tables.append(text_table([title, *COLUMNS.values()], cells))
    return "\n\n".join([f"Results{f' ({label})' if label else ''}: {scope}", *tables, conclusion(summary)])

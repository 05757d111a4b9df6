"""The short table of results that a command prints and a Prefect run shows."""

from chaml_core.evaluation.ranks import METHODS, MODEL
from chaml_core.evaluation.summary import Summary

COLUMNS = {"hr_at_5": "HR@5", "hr_at_10": "HR@10", "ndcg_at_5": "NDCG@5", "ndcg_at_10": "NDCG@10", "mrr": "MRR"}
PROTOCOL_TITLES = {"full": "Whole catalogue", "sampled": "Among 1 + 100"}


def result_rows(summary: Summary) -> list[dict[str, str]]:
    return [
        {"Ranking": title, "Method": method}
        | {heading: f"{summary.overall.metrics[protocol][method][name]:.3f}" for name, heading in COLUMNS.items()}
        for protocol, title in PROTOCOL_TITLES.items()
        for method in METHODS
    ]


def conclusion(summary: Summary) -> str:
    overall = summary.overall
    return (
        f"{overall.verdict} ({overall.best_rule}): NDCG@10 {overall.ndcg(MODEL):.3f} against "
        f"{overall.ndcg(overall.best_rule):.3f}, {overall.lead}."
    )


def results_text(summary: Summary, label: str = "") -> str:
    overall = summary.overall
    lines = [
        f"Results{f' ({label})' if label else ''}: {overall.requests:,} requests of {overall.users:,} "
        f"{'user' if overall.users == 1 else 'users'} "
        f"in {len(summary.by_city)} {'city' if len(summary.by_city) == 1 else 'cities'}"
    ]
    for row in result_rows(summary):
        if row["Method"] == MODEL:
            lines += ["", f"{row['Ranking']:<16}" + "".join(f"{heading:>9}" for heading in COLUMNS.values())]
        lines.append(f"  {row['Method']:<14}" + "".join(f"{row[heading]:>9}" for heading in COLUMNS.values()))
    return "\n".join([*lines, "", conclusion(summary)])

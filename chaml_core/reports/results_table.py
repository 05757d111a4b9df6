"""The short table of results that a command prints and a Prefect run shows."""

from chaml_core.evaluation.ranks import METHODS, MODEL
from chaml_core.evaluation.summary import Summary
from chaml_core.evaluation.traffic import TITLES
from chaml_core.reports.tables import text_table
from chaml_core.runtime.text import counted, printable

COLUMNS = {"hr_at_5": "HR@5", "hr_at_10": "HR@10", "ndcg_at_5": "NDCG@5", "ndcg_at_10": "NDCG@10", "mrr": "MRR"}
PROTOCOL_TITLES = {"full": "Whole catalogue", "sampled": "Among 1 + 100"}


def result_rows(summary: Summary) -> list[dict[str, str]]:
    return [
        {"Ranking": title, "Method": method}
        | {heading: f"{summary.overall.metrics[protocol][method][name]:.3f}" for name, heading in COLUMNS.items()}
        for protocol, title in PROTOCOL_TITLES.items()
        for method in METHODS
    ]


def traffic_rows(summary: Summary) -> list[dict[str, str]]:
    """Return NDCG@10 for each kind of traffic, against the best rule and against any other recommender."""
    return [
        {
            "Traffic": TITLES[kind],
            "Requests": f"{traffic.requests:,}",
            "Model": f"{traffic.ndcg:.3f}",
            "Against": name,
            "Its NDCG@10": f"{rival.ndcg:.3f}",
            "The model's lead": str(rival.lead),
        }
        for kind, traffic in summary.by_traffic.items()
        for name, rival in [(f"rule: {traffic.best_rule}", traffic.rule), *traffic.rivals.items()]
    ]


def sample_note(summary: Summary) -> str:
    """Say which cities were too large to test on every held-out request. It is empty if none was."""
    return " ".join(
        f"{printable(city)} was tested on a sample of {summary.by_city[city].requests:,} of its {total:,} requests."
        for city, total in summary.sampled_from.items()
    )


def conclusion(summary: Summary | None) -> str:
    if summary is None:
        return "The model was not tested: no target city has a held-out event with a history."
    overall = summary.overall
    return (
        f"{overall.verdict} ({overall.best_rule}): NDCG@10 {overall.ndcg(MODEL):.3f} against "
        f"{overall.ndcg(overall.best_rule):.3f}, {overall.lead}, on {counted(overall.requests, 'held-out request')} "
        f"in the target cities. {sample_note(summary)}"
    ).strip()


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
    if rows := traffic_rows(summary):
        tables.append(text_table(list(rows[0]), [list(row.values()) for row in rows]))
    if gains := summary.signal_gains:
        tables.append("\n".join(f"{printable(name)} adds {gain} NDCG@10." for name, gain in gains.items()))
    return "\n\n".join([f"Results{f' ({label})' if label else ''}: {scope}", *tables, conclusion(summary)])

"""A study's results in plain words. The first line is the choice or the tie."""

from chaml_core.evaluation.study_results import HEADLINE, TARGET, VALID, Results

_CITIES = {VALID: "validation cities", TARGET: "target cities"}
ONE_SEED = "With one seed the intervals are over users alone. They leave out how much another seed would change."


def conclusions(results: Results) -> list[str]:
    lines = [
        _choice(results),
        *_on_target_cities(results),
        *(_sensitivity(results, part) for part in results.sensitivity),
    ]
    lines += [ONE_SEED] if len(results.seeds) == 1 else []
    return lines + [f"Failed: {failure.row}, seed {failure.seed}: {failure.error}" for failure in results.failures]


def outcome(results: Results) -> str:
    """Say the outcome in a few words, for a run's name."""
    if results.best is None or sum(bool(row.figures) for row in results.rows) < 2:
        return "no choice"
    return "a tie" if results.as_good else f"choose {results.best}"


def _listed(names: list[str]) -> str:
    return ", ".join(f"“{name}”" for name in names)


def _choice(results: Results) -> str:
    if results.best is None:
        return "No choice: no row has figures on validation cities for every seed."
    best, tied = _listed([results.best]), results.as_good
    beaten = [row for row in results.rows if row.figures and row.name not in (results.best, *tied)]
    if not tied and not beaten:
        return f"No choice: only {best} has figures."
    if not tied:
        return f"Choose {best}: on the validation cities it beats every other row."
    if results.identical == tied:
        others = ", and beat the other rows" if beaten else ""
        return f"A tie: {_listed([results.best, *tied])} score exactly alike on the validation cities{others}."
    if not beaten and results.identical:
        highest = _listed([results.best, *results.identical])
        return f"A tie: {highest} score exactly alike on the validation cities, and no row differs by more than chance."
    if not beaten:
        return f"A tie: {best} is highest on the validation cities, but no row differs from it by more than chance."
    return f"A tie at the top: on the validation cities {best} is level with {_listed(tied)}, and beats the other rows."


def _on_target_cities(results: Results) -> list[str]:
    verdicts = {row.name: row.figures[TARGET][HEADLINE].verdict for row in results.rows if row.figures}
    relations = {"better": "better than", "worse": "worse than", "cannot tell": "not shown to differ from"}
    return [
        f"On the target cities, {relation} {_listed([results.reference])}: {_listed(names)}."
        for verdict, relation in relations.items()
        if (names := [name for name, found in verdicts.items() if found == verdict])
    ]


def _sensitivity(results: Results, part: str) -> str:
    found = results.sensitivity[part]
    line = f"On the {_CITIES[part]} this study can detect a difference of about {found.detectable:.4f} in NDCG@10."
    if len(results.seeds) == 1:
        return line
    if found.seeds_for_half is None:
        return f"{line} Half of that would take more users, and not only more seeds."
    return f"{line} Half of that would take about {found.seeds_for_half} seeds."

"""What a caller should know about controls that could not do what they may have been meant to."""

from chaml_core.data.categories import is_among
from chaml_core.ranking.controls import NO_CONTROLS
from chaml_core.runtime.settings import suggestion
from chaml_core.serving.batch import RequestBatch


def control_notes(batch: RequestBatch) -> list[str]:
    unknown_ids: set[str] = set()
    notes, nowhere = {}, []
    for group in batch.cities:
        catalogue = group.city.catalogue
        given = set(group.controls) - {NO_CONTROLS}
        if ids := {place for controls in given for place in controls.candidates or ()}:
            unknown_ids |= {
                place for place in ids.difference(group.encoded.extra.ids) if place not in catalogue.row_of_id
            }
        if names := {name for controls in given for name in controls.only_categories or ()}:
            known = set(filter(None, [*catalogue.category_codes, *group.encoded.extra.categories]))
            for name in sorted(name for name in names if not any(is_among(one, [name]) for one in known))[:1]:
                hint = suggestion(name, known) if known else "It has no categories."
                notes["category"] = f"only_categories: the model has no category {name[:80]!r}. {hint}"
        if any(controls.within_km for controls in given):
            lost = group.encoded.visits.origin(group.requests)[:, 0].isnan().tolist()
            asked = zip(group.request_ids, group.controls, lost, strict=True)
            nowhere += [request for request, controls, is_lost in asked if controls.within_km and is_lost]
    if unknown_ids:
        notes["ids"] = (
            f"Candidates that the model does not know in their city, and so does not rank: {len(unknown_ids):,}, "
            f"such as {min(unknown_ids)[:80]!r}."
        )
    if nowhere:
        notes["origin"] = (
            f"Requests with within_km but neither a position nor an earlier visit: {len(nowhere):,}, "
            f"such as {nowhere[0]!r}. Give user_lat and user_lon."
        )
    return list(notes.values())

"""One self-contained HTML page about a run of `chaml sequence`."""

from chaml_core.reports import sequence_plots as plots
from chaml_core.reports.pages import render_page
from chaml_core.runtime.config_layers import flatten
from chaml_core.sequences.predictors import FORMS, Classifier
from chaml_core.sequences.results import CUTOFFS, best_of
from chaml_core.sequences.saved import SequenceModel
from chaml_core.sequences.stages import Fits


def embedding_plots(model: SequenceModel) -> list[str]:
    """One for each feature that has two levels or more."""
    network, vocabulary = model.predictor(), model.vocabulary
    assert isinstance(network, Classifier)
    features = [*vocabulary.step_features.items(), *vocabulary.sequence_features.items()]
    return [
        plots.embeddings(name, levels, vectors[1:].numpy())  # row 0 is the unseen value
        for (name, levels), vectors in zip(features, network.encoder.feature_vectors(), strict=True)
        if len(levels) > 1
    ]


def render_report(fits: Fits) -> str:
    results, config = fits.results, fits.prepared.config
    plotted = best_of(results.valid, FORMS)
    return render_page(
        "sequence.html",
        config=config,
        settings=flatten(config.model_dump(mode="json")),
        notes=fits.prepared.notes,
        results=results,
        cutoffs=CUTOFFS,
        intervals=plots.intervals({name: found["precision_at_1"] for name, found in results.differences.items()}),
        losses=plots.validation_losses(fits.losses),
        plotted=plotted,
        embeddings=embedding_plots(fits.model(plotted)),
        levels_shown=plots.LEVELS_SHOWN,
    )

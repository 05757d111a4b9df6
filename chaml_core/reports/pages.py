"""Self-contained HTML pages with plots as inline SVG. Users' text stays text."""

import io
import warnings
from collections.abc import Callable

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f5fa8", "#d1620a", "#b9bec6"
# Text stays text, so the browser's fonts draw any script and a `$` in a name starts no formula.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "chaml",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def svg(draw: Callable[[Axes], object], width: float, height: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, text = Figure((width, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(
            text, format="svg", bbox_inches="tight", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def shortened(names: list[str]) -> list[str]:
    return [name if len(name) <= 28 else name[:27] + "…" for name in names]


def render_page(template: str, **values: object) -> str:
    loader = jinja2.PackageLoader("chaml_core.reports", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(**values)

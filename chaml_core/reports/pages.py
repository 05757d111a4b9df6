"""Self-contained HTML pages, in which users' text stays text."""

import jinja2


def render_page(template: str, **values: object) -> str:
    loader = jinja2.PackageLoader("chaml_core.reports", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(**values)

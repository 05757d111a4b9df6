"""Tables of text for the terminal, Markdown and LaTeX. Cells are users' text, and stay text."""

import re
from collections.abc import Sequence

import pandas as pd
from tabulate import tabulate

from chaml_core.runtime.text import printable

Cells = Sequence[Sequence[str]]
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def text_table(headings: Sequence[str], cells: Cells) -> str:
    rows = [list(map(printable, row)) for row in cells]
    return tabulate(rows, list(map(printable, headings)), "plain", disable_numparse=True)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#!|&~$])", r"\\\1", printable(text))


def markdown_lines(lines: Sequence[str]) -> str:
    return "\n\n".join(map(markdown_text, lines))


def markdown_table(headings: Sequence[str], cells: Cells) -> str:
    rows = [list(map(markdown_text, row)) for row in cells]
    return tabulate(rows, list(map(markdown_text, headings)), "github", disable_numparse=True)


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=\d\.\d{4})", "$-$", text.translate(str.maketrans(_LATEX)))


def latex_table(title: str, headings: Sequence[str], cells: Cells) -> str:
    frame = pd.DataFrame(cells, columns=list(map(_latex_text, headings))).map(_latex_text)
    tabular = frame.to_latex(index=False, column_format="l" * len(headings))
    return f"\\begin{{table*}}\n\\centering\\scriptsize\n\\caption{{{_latex_text(title)}}}\n{tabular}\\end{{table*}}\n"

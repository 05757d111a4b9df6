"""Takes users' ids out of the texts that chaml has written."""

import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

MARK = "(forgotten)"
_QUOTE = r"""(?:\\*['"]|&\#39;|&\#x27;|&\#34;|&quot;)"""
_ENTITIES = {"&": ["&amp;"], "<": ["&lt;"], ">": ["&gt;"], "'": ["&#39;", "&#x27;"], '"': ["&#34;", "&quot;"]}
# A report's map of one request. It does not say whose, so it goes from every report.
_EXAMPLE_REQUEST = re.compile(r"<h2>One request in .*?(?=<h2>)", re.DOTALL)


class Redaction:
    """An id such as 42 or `train` also occurs as a figure or a word, so it is taken only where it names a user."""

    def __init__(self, user_ids: Iterable[str]) -> None:
        self._ids = set(user_ids)
        named = _any_of({form for one in self._ids for form in (one, repr(one)[1:-1], shlex.quote(one))})
        start, end = r"(?<!\w)(?<!\w[-.@/])", r"(?!\w|[-.@/]\w|\\_)"
        patterns = [
            rf"((?i:\buser(?:\\*_id)?|\bids such as|Ids are text:|does not match) {_QUOTE}){named}(?={_QUOTE})",
            rf"((?i:\buser(?:\\*_id)?[ :=]+)){named}{end}",
            rf"(chaml forget (?:-- )?){named}(?=\\*`|\s|$)",
        ]
        if distinctive := set(filter(_is_distinctive, self._ids)):
            patterns.append(f"({start}){_any_of(distinctive)}{end}")
        self._patterns = list(map(re.compile, patterns))

    def text(self, text: str) -> str:
        """Plain text, Markdown or JSON. If it names nobody, it comes back as it is."""
        try:
            values = json.loads(text) if text.startswith(("{", "[", '"')) else None
        except ValueError:
            values = None
        if values is None:
            for pattern in self._patterns:
                text = pattern.sub(rf"\g<1>{MARK}", text)
            return text
        redacted = self._values(values)
        is_same = json.dumps(redacted) == json.dumps(values)  # NaN is not equal to itself
        return text if is_same else json.dumps(redacted, indent=1 if "\n" in text else None, ensure_ascii=False)

    def page(self, html: str) -> str:
        return re.sub(r"(?<=>)[^<]+", lambda match: self.text(match[0]), _EXAMPLE_REQUEST.sub("", html))

    def _values(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._values(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._values(item, key) for item in value]
        if isinstance(value, str):
            return MARK if key == "user_id" and value in self._ids else self.text(value)
        return value


def _is_distinctive(user_id: str) -> bool:
    """Neither a word nor a number."""
    has_letter, has_more = re.search(r"[^\W\d_]", user_id), re.search(r"[\d@]", user_id)
    return len(user_id) >= 6 and bool(has_letter and has_more) and not re.fullmatch(r"[-+.\deE]+", user_id)


def _any_of(texts: Iterable[str]) -> str:
    """Also as Markdown, HTML or JSON escapes them."""
    return "(?:" + "|".join("".join(map(_spellings, text)) for text in sorted(texts, key=len, reverse=True)) + ")"


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    forms = [*_ENTITIES.get(character, []), json.dumps(character)[1:-1], character]
    return r"\\*(?:" + "|".join(map(re.escape, dict.fromkeys(forms))) + ")"

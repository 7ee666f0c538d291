"""SQL text with marks around the parts that the shrinker may try to do without.

Marks are characters in ordinary strings, so templates compose by formatting, and a part that is
used twice (in SELECT and in GROUP BY, say) is removed from both places at once.
"""

from __future__ import annotations

import itertools
import re

_OPENING = re.compile(r"⟦(\d+):")
_MARKS = re.compile(r"⟦\d+:|‖[^⟧]*⟧")
_SIDES = re.compile(r"⟪([^¦]*)¦([^⟫]*)⟫")
_knobs = itertools.count()


def new_knob() -> int:
    return next(_knobs)


def optional(text: str, instead: str = "", knob: int | None = None) -> str:
    """Mark text as replaceable.  Parts with the same knob are replaced together."""
    return f"⟦{new_knob() if knob is None else knob}:{text}‖{_MARKS.sub('', instead)}⟧"


def by_side(stock: str, bhj: str) -> str:
    """Mark two spellings of one thing, where only bhj understands the second."""
    return f"⟪{stock}¦{bhj}⟫"


def render(template: str, bhj: bool = True) -> str:
    return _SIDES.sub(r"\2" if bhj else r"\1", _MARKS.sub("", template))


def knobs(template: str) -> list[int]:
    """Return the knobs of a template, outer ones first."""
    return [int(knob) for knob in dict.fromkeys(_OPENING.findall(template))]


def without(template: str, knob: int) -> str:
    """Replace every part that has this knob."""
    while (start := template.find(f"⟦{knob}:")) >= 0:
        end, depth = start, 1
        while depth:
            end += 1
            depth += {"⟦": 1, "⟧": -1}.get(template[end], 0)
        instead = template[template.rindex("‖", start, end) + 1 : end]
        template = template[:start] + instead + template[end + 1 :]
    return template

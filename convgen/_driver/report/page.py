"""The page, and the few shapes that its pictures are made of. All text is escaped here."""

import html
from collections.abc import Iterable

from convgen._support.checks import printable

# Hues this many degrees apart stay distinct for any count of them.
_GOLDEN_ANGLE = 137.5

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 24px auto;
       max-width: 1160px; padding: 0 16px }}
h1 {{ font-size: 19px; overflow-wrap: anywhere }}
h2 {{ font-size: 16px; margin: 0 }}
p {{ margin: 4px 0 10px; color: #4a5568 }}
main {{ display: grid; gap: 28px;
       grid-template-columns: repeat(auto-fit, minmax(min(500px, 100%), 1fr)) }}
.wide {{ grid-column: 1 / -1; overflow-x: auto }}
svg {{ max-width: 100%; height: auto; font: 12px system-ui, sans-serif }}
table {{ border-collapse: collapse; width: 100%; font-size: 13px }}
td, th {{ padding: 3px 8px; border-bottom: 1px solid #e2e6ee; text-align: left }}
td {{ overflow-wrap: anywhere; unicode-bidi: isolate; min-width: 5em }}
</style>
<h1>{title}</h1>
<main>
{sections}
</main>
</html>
"""
INK, FAINT, MARK = "#1c2330", "#e2e6ee", "#c2410c"


class Markup(str):
    """Text that is HTML already."""


def escaped(text: object) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(str(text)))


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """Write an element. An underscore in an attribute's name stands for a hyphen."""
    values = {name: round(x, 2) if isinstance(x, float) else x for name, x in attributes.items()}
    spelled = (f' {name.strip("_").replace("_", "-")}="{escaped(x)}"' for name, x in values.items())
    return Markup(f"<{tag}{''.join(spelled)}>{''.join(map(escaped, children))}</{tag}>")


def page(title: str, sections: Iterable[Markup]) -> str:
    return _PAGE.format(title=escaped(title), sections="\n".join(sections))


def section(title: str, caption: str, *content: Markup, wide: bool = False) -> Markup:
    heading = element("h2", title), element("p", caption)
    return element("section", *heading, *content, class_="wide" * wide)


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    head = element("tr", *(element("th", name) for name in header))
    return element("table", head, *(element("tr", *(element("td", x) for x in r)) for r in rows))


def picture(width: float, height: float, shapes: Iterable[Markup]) -> Markup:
    frame = f"0 0 {width:g} {height:g}"
    return element("svg", *shapes, viewBox=frame, width=width, height=height, role="img")


def box(x: float, y: float, width: float, height: float, fill: str, **style: object) -> Markup:
    style = {"stroke": "#fff", "stroke_width": min(1.0, width / 6, height / 6)} | style
    return element("rect", x=x, y=y, width=width, height=height, fill=fill, **style)


def label(x: float, y: float, text: object, anchor: str = "middle", **style: object) -> Markup:
    """Write text whose middle is at height `y`."""
    return element("text", text, x=x, y=y + 4, text_anchor=anchor, **{"fill": INK} | style)


def line(*points: tuple[float, float], stroke: str = INK, **style: object) -> Markup:
    spelled = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return element("polyline", points=spelled, fill="none", stroke=stroke, **style)


def colour(number: int, lightness: int = 80) -> str:
    return f"hsl({(210 + number * _GOLDEN_ANGLE) % 360:.0f} 62% {lightness}%)"

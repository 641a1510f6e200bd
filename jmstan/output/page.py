"""One self-contained HTML page, from plain parts. Every text in it is escaped."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { border-bottom: 1px solid #ccc; margin-top: 2.2rem; } h3 { margin-bottom: .3rem; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; margin: .5rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: right; white-space: nowrap; }
th.text, td.text { text-align: left; white-space: normal; } thead th { border-bottom: 1px solid #888; }
pre { background: #f5f5f5; padding: .8rem; white-space: pre-wrap; font-size: 13px; }
figure { margin: 1rem 0; display: inline-block; vertical-align: top; max-width: 100%; } img { max-width: 100%; }
figcaption { color: #555; font-size: 13px; max-width: 28rem; }
.good, .bad { padding: .6rem .9rem; border-left: 5px solid; } .good { background: #eef7f1; border-color: #009e73; }
.bad { background: #fdf0e8; border-color: #d55e00; font-weight: 600; }
.unknown { padding: .6rem .9rem; border-left: 5px solid #999; background: #f5f5f5; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DPI = 130


class Section(str):
    tag = "h2"


class Heading(str):
    tag = "h3"


class Code(str):
    tag = "pre"


class Good(str):
    tag = 'p class="good"'


class Bad(str):
    tag = 'p class="bad"'


class Unknown(str):
    tag = 'p class="unknown"'


# A plain text is a paragraph. A figure is its caption, and the function that draws it and returns its axes.
Part: TypeAlias = str | pd.DataFrame | tuple[str, Callable[[], Any]]


def as_page(title: str, parts: Iterable[Part]) -> str:
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
        f"<style>{_STYLE}</style></head>\n<body><h1>{escape(title)}</h1>\n{''.join(map(_html, parts))}</body></html>\n"
    )


def _html(part: Part) -> str:
    if isinstance(part, str):
        tag = getattr(part, "tag", "p")
        return f"<{tag}>{escape(part)}</{tag.split()[0]}>\n"
    return _figure(*part) if isinstance(part, tuple) else _table(part)


def _table(table: pd.DataFrame) -> str:
    kinds = ["" if pd.api.types.is_numeric_dtype(dtype) else ' class="text"' for dtype in table.dtypes]

    def row(tag: str, cells: Any) -> str:
        texts = ("" if pd.isna(x) else f"{x:.4g}" if isinstance(x, float) else escape(str(x)) for x in cells)
        return f"<tr>{''.join(f'<{tag}{kind}>{text}</{tag}>' for kind, text in zip(kinds, texts, strict=True))}</tr>\n"

    rows = "".join(row("td", cells) for cells in table.itertuples(index=False))
    return f'<div class="scroll"><table><thead>{row("th", table.columns)}</thead><tbody>{rows}</tbody></table></div>\n'


def _figure(caption: str, draw: Callable[[], Any]) -> str:
    with plt.ioff():
        figure, image = np.ravel(draw())[0].figure, io.BytesIO()
        figure.savefig(image, format="png", dpi=_DPI)
        plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    picture = f'<img src="{source}" alt="{escape(caption)}" width="{figure.get_figwidth() * 84:.0f}">'
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>\n"

"""Each linked figure in docs/limits.md is the value of the constant that its link names."""

import re
from importlib import import_module

from support.appliance import CHECKOUT

UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "s": 1, "minutes": 60, "hour": 3600}
FIGURE = re.compile(r'\[([\d,]+) ?(\w*)\]\(\.\./\w+/([\w/]+)\.py "(\w+)"\)')


def test_the_page_gives_the_figures_of_the_source():
    page = (CHECKOUT / "docs/limits.md").read_text()
    figures = FIGURE.findall(page)
    assert len(figures) == page.count("](../") > 0
    wrong = [
        (file, name)
        for number, unit, file, name in figures
        if getattr(import_module(file.replace("/", ".")), name, None)
        != int(number.replace(",", "")) * UNITS[unit]
    ]
    assert wrong == []

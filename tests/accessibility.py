"""What a reader needs of any page in a browser: that it is accessible, fits the screen and prints legibly."""

import pytest

PHONE, DESKTOP = 390, 1100
PAPER = 688
"""A4 within its margins, in CSS pixels."""

_WIDER_THAN_ITS_BOX = """() => [document.documentElement, ...document.querySelectorAll("body *")]
    .filter(e => e === document.documentElement || /auto|scroll/.test(getComputedStyle(e).overflowX))
    .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 100))"""

# A plot's text shrinks with the plot, and `zoom` shrinks everything, so the style's own size is not enough.
_SMALLEST_TEXT = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
    while (texts.nextNode()) {
        const text = texts.currentNode.data.trim(), e = texts.currentNode.parentElement;
        if (!text || e.getBoundingClientRect().width <= 1) continue;
        const drawn = e.getScreenCTM?.(), scale = drawn ? Math.hypot(drawn.a, drawn.b) : e.currentCSSZoom;
        found.push([Math.round(parseFloat(getComputedStyle(e).fontSize) * scale * 75) / 100, text]);
    }
    return found.sort((a, b) => a[0] - b[0])[0];
}"""


def violations(page):
    """What axe-core finds against its default rules, which cover WCAG A and AA. Empty if nothing."""
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    found = axe.run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
    return [f"{each['id']}: {node['html'][:150]}" for each in found for node in each["nodes"][:3]]


def scrolling_sideways(page):
    """The page, or the boxes in it, that a reader would have to scroll sideways. Empty if none."""
    return page.evaluate(_WIDER_THAN_ITS_BOX)


def smallest_text(page):
    """The size in points of the smallest text that is drawn, and that text."""
    return tuple(page.evaluate(_SMALLEST_TEXT))


def too_small_to_tap(page):
    """The buttons, and the links of menus, that are under 44 px high. Empty if none."""
    return page.locator("nav a, .pages a, .choice a, button").evaluate_all(
        "all => all.filter(e => e.offsetHeight && e.offsetHeight < 44).map(e => e.textContent)"
    )


def broken_names(page):
    """The names in tables that take more than one line. Empty if none."""
    return page.locator("[data-label=Who], [data-label=By], [data-label='Asked by']").evaluate_all(
        """cells => cells.filter(cell => {
            const name = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT).nextNode();
            const range = new Range();
            return name && !range.selectNode(name) && range.getClientRects().length > 1;
        }).map(cell => cell.textContent)"""
    )


def on_paper(page):
    """Lay the page out as it prints."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 1000})

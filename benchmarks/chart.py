"""The chart of the throughput section: a panel for each case, a bar for each contender."""

import matplotlib
from matplotlib.figure import Figure

_COLOURS = {"mhs": "#1f66b3", "peer": "#9aa3ad"}
_INK, _FAINT = "#1f2328", "#59636e"
_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "text.color": _INK,
    "ytick.labelcolor": _INK,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "mhs",  # the same figures give the same file
}


def draw(cases, path):
    """`cases` maps each title to the pages a second of each Contender."""
    heights = [len(rates) + 0.3 for rates in cases.values()]
    with matplotlib.rc_context(_STYLE):
        size = (8, 0.5 + 0.26 * sum(heights) + 0.3 * len(cases))
        figure = Figure(figsize=size, layout="constrained")
        figure.get_layout_engine().set(hspace=0.06, w_pad=0.12, h_pad=0.08)
        figure.suptitle("Pages a second, 100 at once, from nginx on loopback", fontsize=12)
        panels = figure.subplots(len(cases), squeeze=False, height_ratios=heights)[:, 0]
        for panel, (title, rates) in zip(panels, cases.items(), strict=True):
            _draw_case(panel, title, rates)
        figure.savefig(path, dpi=120, metadata={"Date": None, "Creator": None})


def _draw_case(panel, title, rates):
    bars = {who: rate for who, rate in rates.items() if who.kind != "ceiling"}
    order = sorted(bars, key=bars.get)
    drawn = panel.barh(
        [who.label for who in order],
        [bars[who] for who in order],
        color=[_COLOURS[who.kind] for who in order],
        height=0.72,
    )
    panel.bar_label(drawn, fmt="{:,.0f}", padding=4)
    panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
    for who in rates.keys() - bars.keys():
        panel.set_title(f"wrk reaches {rates[who]:,.0f}", loc="right", fontsize=9, color=_FAINT)
    panel.margins(x=0.13, y=0.02)
    panel.set_xticks([])
    panel.tick_params(left=False)
    panel.spines[["top", "right", "bottom"]].set_visible(False)
    panel.spines["left"].set_color(_FAINT)

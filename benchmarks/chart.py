"""A bar chart as SVG."""

from statistics import median

_LEFT, _BAR_WIDTH, _ROW = 130, 440, 22


def bars(groups):
    """`groups` is {title: {name: [figures]}}. Each group has its own scale."""
    parts, y = [], 0
    for title, runs in groups.items():
        medians = dict(sorted(((name, median(values)) for name, values in runs.items()), key=lambda pair: -pair[1]))
        y += _ROW + 8
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{title}</text>')
        for name, figure in medians.items():
            y += _ROW
            width = _BAR_WIDTH * figure / max(medians.values())
            colour = "#1f6feb" if name == "mcpbridge" else "#afb8c1"
            parts.append(
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="{_LEFT}" y="{y - 13}" width="{width:.0f}" height="16" fill="{colour}"/>'
                f'<text x="{_LEFT + width + 6:.0f}" y="{y}">{figure:,.0f}</text>'
            )
    style = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 16}" {style}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])

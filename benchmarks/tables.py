"""The tables that benchmarks print."""

import numpy as np


def percentile(values, rank):
    return float(np.percentile(values, rank)) if len(values) else float("nan")


def print_table(columns, rows):
    def cell(value):
        return value if isinstance(value, str) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    for row in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(map(cell, row)), "|")
    print(flush=True)

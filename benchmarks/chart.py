"""Draw docs/benchmarks.svg from the last run of the `local` benchmark: `python -m benchmarks.chart`."""

from __future__ import annotations

import json
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent
JOBS = {
    "in order, against webdataset": "in order, against webdataset",
    "write, against `TarWriter`": "writing, against TarWriter",
    "in order, against HF datasets": "in order, against HF datasets",
    "in order of `TarWriter` shards, against HF datasets": "the same, on foreign shards",
    "exact shuffle, against HF datasets": "exact shuffle, against HF datasets",
}


def main() -> None:
    rows = {row["what"]: row["value"] for row in json.loads((ROOT / ".bench/scale-1/local.json").read_text())}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "atdata"})
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for number, workload in enumerate(("text", "tokens", "image")):
        ratios = [rows[f"{workload}: {job}"] for job in JOBS]
        places = [place + 0.27 * (number - 1) for place in range(len(JOBS))]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], 0.25, left=1, label=workload)
        axes.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.08, 700), xlabel="atdata's samples a second, over the peer's")
    axes.set_xticks([0.1, 1, 10, 100], ["0.1x", "level", "10x", "100x"])
    axes.set_yticks(range(len(JOBS)), JOBS.values())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(ROOT / "docs/benchmarks.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

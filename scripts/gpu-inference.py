#!/usr/bin/env python3
"""Runs examples/classify on the CUDA provider, in three processes, in one, and under MPS, and compares each with
the CPU provider. It is part of the bundle that `scripts/gpu-test.sh inference` builds.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

FOLDER = Path("examples/classify")
FRAMES = 200


def export(model: Path) -> None:
    """Random weights do for comparing providers, and need no network."""
    import torch
    import torchvision

    torch.manual_seed(0)
    torch.onnx.export(torchvision.models.resnet18().eval(), torch.zeros(1, 3, 224, 224), model, dynamo=False)


def run(device: str, one_process: bool = False, *options: str) -> list[dict[str, Any]]:
    text = (FOLDER / "pipeline.toml").read_text().replace("count = 2", f"count = {FRAMES}")
    text = re.sub("labels = .*\n", "", text).replace("top = 3", f'top = 1000\nprovider = "{device}"')
    keys = f'\ndevice = "{device}"' + ('\nprocess = "all"' if one_process else "")
    (FOLDER / "compared.toml").write_text(text.replace("[[stage]]", "[[stage]]" + keys))
    command = ["./zerolane", "launch", str(FOLDER / "compared.toml"), "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode or "0 unmatched and 0 copied" not in done.stderr:
        sys.exit(done.stderr)
    return [row for row in map(json.loads, done.stdout.splitlines()) if row["stage"] == "infer"]


def scores(row: dict[str, Any]) -> list[float]:
    return [score for _, score in sorted(zip(row["top"], row["scores"]))]


def distance(a: dict[str, Any], b: dict[str, Any]) -> float:
    return max(abs(x - y) for x, y in zip(scores(a), scores(b)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not (FOLDER / "data/resnet18.onnx").exists():
        export(FOLDER / "data/resnet18.onnx")
    expected = run("cpu")
    # TF32 rounds to 10 bits. The other photo's scores are ten times as far away as is allowed.
    allowed, failed = distance(expected[0], expected[1]) / 10, False
    runs = {"three processes": run("cuda"), "one process": run("cuda", True)}
    if shutil.which("nvidia-cuda-mps-control"):
        runs["three processes under MPS"] = run("cuda", False, "--mps")
    for name, rows in runs.items():
        worst, copies = max(map(distance, rows, expected)), rows[-1]["copies"]
        latency = statistics.median(row["latency_us"] for row in rows)
        print(f"{name}: {len(rows)} results, {copies} copies, off by {worst:.2g} of {allowed:.2g}, {latency:.0f} µs")
        failed |= len(rows) != FRAMES or copies != 0 or not worst < allowed
    sys.exit(failed)


if __name__ == "__main__":
    main()

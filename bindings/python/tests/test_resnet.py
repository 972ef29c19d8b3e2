"""ResNet-18 on real photos, once scripts/resnet18.py has filled examples/classify/data."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from conftest import LONG, need

ROOT = Path(__file__).resolve().parents[3]
DATA = ROOT / "examples/classify/data"
COMMAND = ROOT / "target/debug/zerolane"
need("resnet", (DATA / "resnet18.onnx").exists() and COMMAND.exists() and importlib.util.find_spec("onnxruntime"))
# The command finds the wheel of the first python3.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


def lines(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=LONG, check=True).stdout.splitlines()


def with_camera(*command):
    photos = ["--image", DATA / "coffee.png", DATA / "cat.png", "--count", "2", "--wait-for", "1"]
    with subprocess.Popen([COMMAND, "pub", "camera/front", *photos], stdout=subprocess.DEVNULL) as camera:
        try:
            return lines(*command)
        finally:
            camera.terminate()


def test_three_processes_label_the_photos():
    rows = map(json.loads, lines(COMMAND, "launch", DATA.parent / "pipeline.toml", "--json"))
    found = [(row["top"][0], row["labels"][0], row["copies"]) for row in rows if row["stage"] == "infer"]
    assert found == [(967, "espresso", 0), (285, "Egyptian cat", 0)]


def test_infer_labels_the_photos():
    rows = with_camera(COMMAND, "infer", "camera/front", "--model", DATA / "resnet18.onnx", "--count", "2", "--json")
    assert [json.loads(row)["top"][0] for row in rows] == [967, 285]


def test_the_io_binding_example():
    example = ROOT / "bindings/python/examples/onnx_binding.py"
    assert with_camera(sys.executable, example, DATA / "resnet18.onnx", "2") == ["0 967", "1 285"]

#!/usr/bin/env python3
"""Fetches ResNet-18 and converts it to ONNX, with ImageNet's class names and two photos to try it on.

It needs `pip install huggingface_hub onnx safetensors scikit-image`. The weights are timm's resnet18.a1_in1k
(Apache-2.0), and the photos are CC0: a coffee cup by Rachel Michetti, and a cat by Stefan van der Walt.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import shutil
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


class Graph:
    """Operators in order, with the weights that they use."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def convolve(self, x: str, convolution: str, norm: str, stride: int) -> str:
        pad = self.weights[f"{convolution}.weight"].shape[-1] // 2
        x = self.add("Conv", x, f"{convolution}.weight", strides=[stride] * 2, pads=[pad] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return self.add("BatchNormalization", x, *statistics)

    def block(self, x: str, name: str) -> str:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.add("Relu", self.convolve(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        shortcut = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        return self.add("Relu", self.add("Add", y, shortcut))


def convert(weights: dict[str, Any]) -> onnx.ModelProto:
    """Builds the network from weights under PyTorch's names."""
    graph = Graph(weights)
    x = graph.add("Relu", graph.convolve("image", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        x = graph.block(graph.block(x, f"layer{layer}.0"), f"layer{layer}.1")
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, "fc.weight", "fc.bias", output="logits", transB=1)
    used = sorted({name for node in graph.nodes for name in node.input} & weights.keys())
    network = helper.make_graph(
        graph.nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    model = helper.make_model(network, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.checker.check_model(model)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="gets resnet18.onnx, labels.txt, coffee.png and cat.png")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    scikit_image = importlib.util.find_spec("skimage")
    if scikit_image is None or scikit_image.origin is None:
        parser.error("the photos come with scikit-image; run `pip install scikit-image`")
    for theirs, ours in [("coffee.png", "coffee.png"), ("chelsea.png", "cat.png")]:
        shutil.copyfile(Path(scikit_image.origin).parent / "data" / theirs, folder / ours)
    # timm's repository does not name the classes.
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    (folder / "labels.txt").write_text("".join(names[str(index)].split(",")[0] + "\n" for index in range(1000)))
    onnx.save(convert(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))), folder / "part.onnx")
    (folder / "part.onnx").rename(folder / "resnet18.onnx")


if __name__ == "__main__":
    main()

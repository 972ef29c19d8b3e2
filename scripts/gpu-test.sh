#!/usr/bin/env bash
# Builds a bundle for a GPU host that has no Rust and no network. Copy its folder there, and run its run.sh.
#
#   gpu-test.sh                      dist/gpu-test: the device tests, the command, the wheel, the C library and the
#                                    benchmarks. The host needs pytest, OpenCV, PyTorch, CuPy, CMake and nvcc.
#   gpu-test.sh inference [ARCHIVE]  dist/gpu-inference: the models' tests and examples/classify. The host needs
#                                    torchvision, and onnxruntime-gpu, or that package's folder as a tar ARCHIVE.
set -euo pipefail
archive=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
bundle=dist/gpu-${1:-test}
rm -rf "$bundle"
mkdir -p "$bundle"
benches=(--bench gpu --bench cameras)
[ "${1:-}" != inference ] || benches=()

cargo build --release --locked --bin zerolane --test processes "${benches[@]}" --message-format json-render-diagnostics |
    python3 -c '
import json, sys
for artifact in map(json.loads, sys.stdin):
    if artifact.get("executable"):
        print(artifact["target"]["name"], artifact["executable"])' |
    while read -r name path; do
        strip -o "$bundle/$name" "$path"
    done
python3 -m pip wheel --quiet --no-deps --wheel-dir "$bundle" .
if [ "${1:-}" = inference ]; then
    [ -e examples/classify/data/cat.png ] || scripts/resnet18.py examples/classify/data
    cp --parents -t "$bundle" scripts/gpu-inference.py examples/classify/{pipeline.toml,data/*.png} \
        bindings/python/examples/onnx_binding.py
    [ -z "$archive" ] || cp "$archive" "$bundle/onnxruntime.tar"
else
    bindings/c/install.sh "$bundle/prefix"
    strip --strip-debug "$bundle"/prefix/lib/libzerolane.{a,so.0}
    git ls-files -z bindings/python/{tests,examples,benches} bindings/c/{tests,examples} cuda/*.ptx |
        xargs -0 cp --parents -t "$bundle"
fi
cp scripts/gpu-run.sh "$bundle/run.sh"

size=$(du -sm "$bundle" | cut -f1)
if [ "$size" -ge 63 ]; then
    echo "$bundle has $size MiB, and must stay under 63" >&2
    exit 1
fi
echo "$bundle is ready ($size MiB); on the GPU host, run $bundle/run.sh [RESULTS_FOLDER]"

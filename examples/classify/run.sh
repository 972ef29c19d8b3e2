#!/usr/bin/env bash
# Fetches ResNet-18 and ONNX Runtime into data/, builds zerolane, and labels two photos. Options go to `zerolane launch`.
# An ONNX Runtime that python3 already has, or that ORT_DYLIB_PATH names, is used instead.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
packages=$here/data/packages

install() {
    python3 -m pip install --quiet --disable-pip-version-check --target "$packages/$1" "${@:2}" >&2
}

if [ ! -e "$here/data/resnet18.onnx" ]; then
    install convert huggingface_hub onnx safetensors scikit-image
    PYTHONPATH=$packages/convert python3 "$here/../../scripts/resnet18.py" "$here/data"
    rm -r "$packages/convert"
fi
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$packages/runtime
if [ -z "${ORT_DYLIB_PATH:-}" ] && ! python3 -c 'import onnxruntime' 2>/dev/null; then
    # PyPI has no GPU build for a Jetson.
    if [ "$(uname -m)" = x86_64 ] && nvidia-smi -L >/dev/null 2>&1; then
        install runtime 'onnxruntime-gpu[cuda,cudnn]'
    else
        install runtime onnxruntime
    fi
fi
exec cargo run --quiet --release --manifest-path "$here/../../Cargo.toml" -- launch "$here/pipeline.toml" "$@"

#!/usr/bin/env bash
# Runs all tests: Rust's, then Python's and C's, with the device tests on each profile of the fake driver too.
# It keeps a virtual environment in .venv. Tests of PyTorch and CuPy run if they are installed there, and
# those of ResNet-18 once examples/classify/run.sh has fetched it.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || python3 -m venv .venv
.venv/bin/pip install --quiet pytest numpy opencv-python-headless onnxruntime rosbags mcap grpcio-tools
export PATH=$PWD/.venv/bin:$PATH

cargo test --locked --features full
cargo test --locked -p zerolane-c

.venv/bin/pip install --quiet --force-reinstall --no-deps .
export ZEROLANE_TEST_PREFIX=$PWD/target/c-prefix
bindings/c/install.sh "$ZEROLANE_TEST_PREFIX"
.venv/bin/pytest

cargo build --locked -p fake-cuda
mkdir -p target/fake
ln -sf ../debug/libfake_cuda.so target/fake/libcuda.so
on_fake() {
    FAKE_CUDA_PROFILE=$1 LD_LIBRARY_PATH=$PWD/target/fake ZEROLANE_TEST_REQUIRE=cuda,c .venv/bin/pytest "${@:2}"
}
on_fake discrete bindings/python/tests/test_{device,preprocess,c}.py -k 'device or cuda and preprocess or whole_interface'
on_fake orin bindings/python/tests/test_device.py
on_fake jetpack5 bindings/python/tests/test_device.py

[ -d target/peers ] || python3 -m venv target/peers
target/peers/bin/pip install --quiet --requirement ros/requirements.txt
target/peers/bin/pip install --quiet --force-reinstall --no-deps .
ZEROLANE_TEST_PEERS=$PWD/target/peers/bin/python scripts/isolated.sh .venv/bin/pytest bindings/python/tests/test_peers.py

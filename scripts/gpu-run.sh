#!/usr/bin/env bash
# Runs the bundle that scripts/gpu-test.sh builds, and keeps each step's output in the folder that is named.
# A GPU test that cannot run fails. On a Jetson, set ZEROLANE_TEST_SHARE to the method to expect.
set -uo pipefail
results=$(realpath -m "${1:-results}")
mkdir -p "$results"
cd "$(dirname "$0")" || exit
failed=()

step() {
    local name=$1
    shift
    echo "== $name"
    "$@" 2>&1 | tee "$results/$name.txt" || { failed+=("$name") && false; }
}

# A daemon of our own, in a folder of its own. It changes no setting of the card.
with_mps() (
    CUDA_MPS_PIPE_DIRECTORY=$(mktemp -d)
    export CUDA_MPS_PIPE_DIRECTORY CUDA_MPS_LOG_DIRECTORY=$CUDA_MPS_PIPE_DIRECTORY
    nvidia-cuda-mps-control -d >/dev/null 2>&1 || exit
    trap 'echo quit | nvidia-cuda-mps-control' EXIT
    "$@"
)

transport() {
    # Timings come first, while nothing else runs.
    step demo ./zerolane demo --device cuda --json
    step bench ./zerolane bench --quick
    step driver-loop ./gpu
    step cameras ./cameras --bench
    step python-bench python3 bindings/python/benches/gpu.py
    step preprocess-bench python3 bindings/python/benches/preprocess.py
    if command -v nvidia-cuda-mps-control >/dev/null; then
        step under-mps with_mps sh -c './gpu --quick && python3 bindings/python/benches/gpu.py'
    fi

    step python-tests env ZEROLANE_TEST_REQUIRE=gpu,cuda,torch,cupy,cv2,c,nvcc ZEROLANE_TEST_PREFIX="$PWD/prefix" \
        python3 -m pytest -ra -p no:cacheprovider bindings/python/tests/test_{device,frameworks,preprocess}.py \
        bindings/python/tests/test_c.py::test_the_cuda_consumer &
    local python_tests=$!
    step tests env ZEROLANE_TEST_REQUIRE=gpu ./processes ::gpu --test-threads 3 --skip inference:: --skip pipelines::
    wait $python_tests || failed+=(python-tests)

    # These leave out the tests that kill a process or fault a kernel on purpose.
    local gentle=(env ZEROLANE_TEST_REQUIRE=gpu ./processes ::gpu --test-threads 3)
    for group in ordering lifetime devices exhaustion bad_input inference pipelines soak services watching command; do
        gentle+=(--skip "$group::")
    done
    if command -v nvidia-cuda-mps-control >/dev/null; then
        step tests-under-mps with_mps "${gentle[@]}"
    fi
    if command -v compute-sanitizer >/dev/null; then
        local sanitized=(compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1)
        step demo-sanitized "${sanitized[@]}" ./zerolane demo --device cuda --frames 20
        step tests-sanitized "${sanitized[@]}" "${gentle[@]}"
    fi
}

io_binding() {
    ./zerolane pub camera/front --image examples/classify/data/cat.png --count 3 --wait-for 1 &
    python3 bindings/python/examples/onnx_binding.py examples/classify/data/resnet18.onnx 3 || { kill $! && false; }
}

inference() {
    [ ! -e onnxruntime.tar ] || tar -xf onnxruntime.tar -C site
    # CUDA and cuDNN come with PyTorch, as wheels.
    local wheels
    wheels=$(python3 -c 'import glob, site; print(*glob.glob(site.getsitepackages()[0] + "/nvidia/*/lib"), sep=":")')
    export CUDA_MODULE_LOADING=LAZY LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-$PWD}${wheels:+:$wheels}
    step pipeline python3 scripts/gpu-inference.py
    step io-binding io_binding
    step tests env ZEROLANE_TEST_REQUIRE=gpu,onnx ./processes ::gpu \
        --skip ordering:: --skip lifetime:: --skip devices:: --skip layout:: --skip exhaustion:: --skip bad_input::
}

python3 -m zipfile --extract zerolane-*.whl site
export PYTHONPATH=$PWD/site
if [ -e scripts/gpu-inference.py ]; then inference; else transport; fi

if [ ${#failed[@]} -gt 0 ]; then
    echo "failed: ${failed[*]}" >&2
    exit 1
fi

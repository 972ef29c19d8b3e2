#!/usr/bin/env bash
# Runs each target in fuzz/ on one core, under AddressSanitizer and with overflow checks. It takes
# `cargo install cargo-fuzz`. An input that fails is left in fuzz/artifacts.
# Usage: fuzz.sh [SECONDS [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-90} targets=("${@:2}")
export RUSTC_BOOTSTRAP=1
# The dependencies keep the versions that the library is tested with.
cp Cargo.lock fuzz/
all=$(cargo fuzz list)
[ ${#targets[@]} -gt 0 ] || mapfile -t targets <<<"$all"
TMPDIR=$(mktemp --directory)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

failed=()
for target in "${targets[@]}"; do
    echo "fuzzing $target"
    run=(cargo fuzz run --codegen-units 16 "$target" -- -max_len=8192 -len_control=10 -timeout=20 -malloc_limit_mb=512)
    # A process takes only so many point schemas, so -fork starts a new one every few seconds. It passes over
    # seeds that fail, so those run first.
    "${run[@]}" -runs=0 && "${run[@]}" -fork=1 -ignore_ooms=0 -ignore_timeouts=0 -max_total_time="$seconds" ||
        failed+=("$target")
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}" >&2; exit 1; }

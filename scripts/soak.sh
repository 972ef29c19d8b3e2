#!/usr/bin/env bash
# Kills, stops and restarts 4 publishers and 8 subscribers at random, on each kind of memory that this machine can run.
# Usage: soak.sh [FAULTS [SEED]]
set -euo pipefail
cd "$(dirname "$0")/.."
export ZEROLANE_SOAK_FAULTS=${1:-10000} ZEROLANE_SOAK_SEED=${2:-$RANDOM}
export ZEROLANE_TEST_SECONDS=$((300 + ZEROLANE_SOAK_FAULTS / 10))
echo "seed $ZEROLANE_SOAK_SEED"
cargo test --locked --test processes -- soak::random_kills

#!/usr/bin/env bash
# Installs the command in the three ways that users do, and runs its demo outside the checkout. The second and the third
# take what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
checkout=$PWD
# The three builds share their dependencies.
export CARGO_TARGET_DIR=$checkout/target

git clone --quiet . "$work/clone"
(cd "$work/clone" && cargo package --quiet --locked --no-verify --target-dir "$work/packed" -p zerolane)
tar -xf "$work"/packed/package/zerolane-[0-9]*.crate -C "$work"
cd "$work"
try() {
    cargo install --quiet --locked --debug --force --root "$work/prefix" "$@"
    "$work/prefix/bin/zerolane" demo --frames 10 --json
}
try --path "$checkout"
try --git "file://$checkout" zerolane
rm -rf "$work/clone"
try --path "$work"/zerolane-[0-9]*

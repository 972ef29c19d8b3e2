#!/usr/bin/env bash
# Runs the threaded tests under ThreadSanitizer, with nothing suppressed. It takes `rustup component add rust-src`,
# since the standard library has to be instrumented too.
#
# It checks a process's private memory. It cannot see a race on a payload, which its writer and its reader map at
# different addresses; tests/loom.rs covers that ordering.
set -euo pipefail
cd "$(dirname "$0")/.."
export RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=thread CARGO_TARGET_DIR=target/tsan
run=(cargo test --locked --no-fail-fast -Zbuild-std --target "$(rustc --print host-tuple)")

# Reports go to files, since a test may kill the process that makes one, or ignore how it ends.
reports=$(mktemp --directory)
trap 'rm -rf "$reports"' EXIT
export TSAN_OPTIONS="log_path=$reports/report ${TSAN_OPTIONS:-}"

status=0
"${run[@]}" --lib --test endpoints --test matching || status=1
skipped=(
    # A real driver is not instrumented, and the fake needs the sanitizer's symbols, which a program does not export.
    ::gpu ::discrete ::orin ::jetpack5 a_device_payload_is_downloaded
    # The sanitizer does not support starting a thread after a fork.
    a_forked_child
    # These limit the address space, or are about load or results rather than threads, and take long under it.
    bad_input:: command:: inference:: preprocessing:: soak:: million hundred_times mistakes_are_reported
)
"${run[@]}" --test processes -- "${skipped[@]/#/--skip=}" || status=1
if [ -n "$(ls "$reports")" ]; then
    cat "$reports"/* >&2
    status=1
fi
exit $status

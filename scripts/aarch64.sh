#!/usr/bin/env bash
# Cross-builds dist/aarch64 on an x86-64 Debian or Ubuntu: the command, the C library and the wheel, for glibc 2.31 and
# later, which is JetPack 5 on. With --test, it then runs the command and the core tests under qemu, with pages of 4 KiB and
# of 64 KiB. qemu does not reorder memory as an Arm core does; tests/loom.rs is what checks the orderings.
#
# It needs micromamba, maturin, and the packages gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user-static.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/zerolane-ci/aarch64
target=aarch64-unknown-linux-gnu
out=dist/aarch64

if [ ! -e "$tools/complete" ]; then
    rm -rf "$tools"
    micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
        rust=1.94.0 rust-std-x86_64-unknown-linux-gnu=1.94.0 rust-std-$target=1.94.0 sysroot_linux-aarch64=2.28
    touch "$tools/complete"
fi
sysroot=$tools/aarch64-conda-linux-gnu/sysroot
# Debian's compiler would look in its own, newer glibc first. Its libgcc_s needs that one, but the Jetson has its own.
cat >"$tools/linker" <<EOF
#!/bin/sh
exec aarch64-linux-gnu-gcc --sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$sysroot/lib64" \\
    "\$@" -Wl,--allow-shlib-undefined
EOF
chmod +x "$tools/linker"
export RUSTC=$tools/bin/rustc CARGO_BUILD_TARGET=$target CARGO_TARGET_DIR=$PWD/target/cross
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$tools/linker CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc

rm -rf "$out"
cargo install --quiet --locked --no-track --path . --root "$out"
bindings/c/install.sh "$out"
maturin build --quiet --release --locked --target $target --compatibility manylinux_2_31 --out "$out"
newest=$(aarch64-linux-gnu-objdump -p "$out"/bin/zerolane "$out"/lib/libzerolane.so.0 | grep -Po 'GLIBC_\K[\d.]+' | sort -V | tail -1)
if [ "$(printf '%s\n' "$newest" 2.31 | sort -V | tail -1)" != 2.31 ]; then
    echo "the build needs glibc $newest" >&2
    exit 1
fi
echo "$out is ready, and needs glibc $newest"
[ "${1:-}" = --test ] || exit 0

for page in 4096 65536; do
    emulator="qemu-aarch64-static -p $page -L /usr/aarch64-linux-gnu"
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$emulator ZEROLANE_TEST_EMULATOR=$emulator
    ZEROLANE_DIR=$(mktemp -d)
    export ZEROLANE_DIR
    $emulator "$out/bin/zerolane" pub camera --pattern 64x48 --device cpu --count 1 --wait-for 1 &
    $emulator "$out/bin/zerolane" echo camera --count 1 --timeout 60
    wait $!
    rmdir "$ZEROLANE_DIR"
    unset ZEROLANE_DIR
    cargo test --quiet --locked --lib --test messages --test endpoints --test matching
    # The other modules start the command, which takes a kernel that runs Arm programs by itself.
    for module in ordering lifetime layout exhaustion preprocessing; do
        cargo test --quiet --locked --test processes -- $module:: --skip ::orin --skip ::jetpack5
    done
done

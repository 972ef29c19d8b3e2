#!/usr/bin/env bash
# Builds the C library, and installs it with its headers and its CMake and pkg-config files under PREFIX.
# The result can be moved.
set -euo pipefail
prefix=$(realpath -m "${1:?usage: install.sh PREFIX [--features full]}")
cd "$(dirname "$0")"

cargo build --release --locked -p zerolane-c "${@:2}"
built=$(cargo metadata --no-deps --format-version 1 | grep -Po '"target_directory":"\K[^"]+')/${CARGO_BUILD_TARGET:-}/release
version=$(cargo pkgid -p zerolane-c | grep -Po '[^@#]+$')

install -D -m 644 -t "$prefix/include" include/zerolane.h include/zerolane.hpp
install -D -m 755 "$built/libzerolane_c.so" "$prefix/lib/libzerolane.so.0"
install -D -m 644 "$built/libzerolane_c.a" "$prefix/lib/libzerolane.a"
ln -sf libzerolane.so.0 "$prefix/lib/libzerolane.so"
install -D -m 644 -t "$prefix/lib/cmake/zerolane" cmake/zerolane-config.cmake
mkdir -p "$prefix/lib/pkgconfig"
sed "s/@VERSION@/$version/" cmake/zerolane-config-version.cmake.in >"$prefix/lib/cmake/zerolane/zerolane-config-version.cmake"
sed "s/@VERSION@/$version/" zerolane.pc.in >"$prefix/lib/pkgconfig/zerolane.pc"

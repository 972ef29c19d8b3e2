#!/bin/sh
# Runs a command with a network of its own that has only loopback, and with its own shared memory.
# DDS and zenoh look for peers by multicast, so their tests and benchmarks run this way.
mkdir -p /tmp/iceoryx2
# shellcheck disable=SC2016
exec unshare --map-root-user --net --mount sh -ec '
    ip link set lo up multicast on
    ip route add 224.0.0.0/4 dev lo
    mount -t tmpfs tmpfs /dev/shm
    mount -t tmpfs tmpfs /tmp/iceoryx2
    ZEROLANE_ISOLATED=1 exec "$@"' sh "$@"

#!/usr/bin/env bash
# Builds the Dockerfile with no engine and no registry, on a Debian base that it makes, and runs the Compose file's two
# commands in two such containers. It needs root, buildah, debootstrap, rustup, and examples/classify/data.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)

debootstrap --variant=minbase --include=ca-certificates,gcc,libc6-dev bookworm "$work/root" >/dev/null
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$work/root" /
"${buildah[@]}" config --env PATH=/opt/rust/bin:/usr/local/bin:/usr/bin:/usr/sbin \
    --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$base"
"${buildah[@]}" commit --quiet --rm "$base" localhost/base:bookworm
"${buildah[@]}" bud --pull-never -f docker/Dockerfile -t zerolane:local \
    --build-arg PLATFORM=localhost/base:bookworm --build-arg BUILDER=localhost/base:bookworm \
    --volume "$(rustc --print sysroot):/opt/rust:ro" --volume /etc/ssl/certs:/etc/ssl/certs:ro .

install -d -o 1000 -g 1000 -m 700 "$work/sockets"
run() {
    unshare --pid --ipc --net --fork --mount-proc "${buildah[@]}" run --volume "$work/sockets:/run/zerolane" \
        --volume "$PWD/examples/classify/data:/data:ro" "$("${buildah[@]}" from --pull-never zerolane:local)" "$@"
}
run sh -c 'zerolane doctor && python -c "import zerolane"'
run zerolane pub camera/front --count 2 --wait-for 1 --image /data/coffee.png /data/cat.png &
run timeout 120 zerolane infer camera/front --model /data/resnet18.onnx --labels /data/labels.txt --top 1 --count 2 |
    tee "$work/labels"
wait $!
grep -q espresso "$work/labels"

#!/bin/sh
# Installs Gitea from conda-forge, which builds it for x86-64 Linux only, into the folder given.
set -eu
if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, or use a Gitea of your own: make test-gitea GITEA=/path/to/gitea" >&2
    exit 1
fi
if [ "$(uname -m)" != x86_64 ] && ! { command -v qemu-x86_64-static >/dev/null && [ -d /usr/x86_64-linux-gnu/lib ]; }; then
    if [ "$(id -u)" != 0 ]; then
        echo "Gitea needs an emulator here: sudo apt-get install qemu-user-static libc6-amd64-cross" >&2
        exit 1
    fi
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends qemu-user-static libc6-amd64-cross
fi
CONDA_OVERRIDE_GLIBC=2.36 micromamba create -q -y -p "$1" --platform linux-64 -c conda-forge --no-deps gitea=1.25

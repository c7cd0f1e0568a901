#!/bin/sh
# Usage: arm_packages.sh DIRECTORY
# Unpacks Debian's arm64 libraries there. It keeps package lists of its own, so it needs no root and changes no system.
set -eu
[ ! -e "$1/usr" ] || exit 0
mkdir -p "$1/lists/partial" "$1/cache"
cd "$1"
apt_get() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State::Lists="$PWD/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD/cache" "$@"
}
apt_get update
apt_get download '?or(?exact-name(libuv1),?exact-name(libuv1t64))' libuv1-dev libcmocka0 libcmocka-dev libjansson4 libjansson-dev \
    zlib1g zlib1g-dev
for package in ./*.deb; do dpkg-deb -x "$package" unpacked; done
mv unpacked/usr usr
rm -rf lists cache unpacked ./*.deb

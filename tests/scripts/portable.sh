#!/bin/sh
# Usage: portable.sh BUILD-DIR OUTPUT-DIR
# Packs an installed Weir with the libraries that it needs besides glibc, and checks that it then looks nowhere else.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/weir-portable
cmake --install "$1" --prefix "$tree" >/dev/null
libraries=$(dirname "$(find "$tree" -name 'libweir.*' | head -n 1)")

outside() {
    ldd "$tree"/bin/* | awk '$2 == "=>" {print $3}' | grep -Ev "^$tree/|/lib(c|m|dl|rt|pthread)\.so" | sort -u
}

outside | xargs -r cp -L -t "$libraries"
test -z "$(outside)"
"$tree/bin/weir-conformance" sim "" 'leases_never_alias' >/dev/null
tar czf "$2/weir-portable.tar.gz" -C "$scratch" weir-portable

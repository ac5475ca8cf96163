#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing, builds gir into build/, and prints the
# cost of a bundled example. With --packages-only it stops after installing. Other arguments are
# further packages to install.
set -eu
cd "$(dirname "$0")/.."

packages_only=false
if [ "${1:-}" = --packages-only ]; then
  packages_only=true
  shift
fi

is_installed() {
  dpkg-query -W -f='${Status}' "$1" 2>/dev/null | grep -q 'ok installed'
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

install_missing() {
  missing=
  for package in "$@"; do
    is_installed "$package" || missing="$missing $package"
  done
  ls /usr/lib/llvm-*/bin/FileCheck >/dev/null 2>&1 && has_lit=true || has_lit=false
  if [ -z "$missing" ] && $has_lit; then
    return
  fi
  as_root apt-get update -qq
  if ! $has_lit; then
    # lit and FileCheck come in a package for each LLVM version; take the system's default.
    version=$(apt-cache depends llvm | sed -n 's/.*Depends: llvm-\([0-9][0-9]*\)$/\1/p')
    missing="$missing llvm-$version-tools"
  fi
  echo "Installing:$missing"
  # shellcheck disable=SC2086
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends $missing
}

if command -v apt-get >/dev/null; then
  install_missing gcc libc6-dev make cmake flex bison zlib1g-dev libnanopb-dev \
    libsqlite3-dev libzstd-dev libcunit1-dev python3 python3-dev zstd "$@"
else
  echo "No apt-get here, so nothing is installed; docs/install.md lists what the build needs."
fi
if $packages_only; then
  exit
fi

cmake -S . -B build
cmake --build build --parallel "$(nproc)"
echo
echo '$ build/bin/gcost docs/examples/llama3-8b.json --dim batch=8 --dim seq=4096'
build/bin/gcost docs/examples/llama3-8b.json --dim batch=8 --dim seq=4096

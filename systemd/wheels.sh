#!/bin/sh
# Builds dist/plantgate-ARCH: everything that install.sh needs on a box with no network.
set -eu

arch=${1:-}
python_version=${2:-3.11}
case $arch in
x86_64 | aarch64) ;;
*) echo "usage: wheels.sh x86_64|aarch64 [PYTHON_VERSION_OF_THE_BOX] [FOLDER]" >&2 && exit 2 ;;
esac
source=$(cd "$(dirname "$0")/.." && pwd)
folder=${3:-$source/dist}/plantgate-$arch

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m venv "$work/venv"
pip() { "$work/venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }

# pip takes each platform tag literally. glibc 2.28 is Debian 10, Ubuntu 20.04 and RHEL 8.
set -- --platform "manylinux2014_$arch"
for minor in $(seq 17 28); do
    set -- "$@" --platform "manylinux_2_${minor}_$arch"
done
pip wheel --no-deps --wheel-dir "$work/out" "$source"
pip download --dest "$work/out" --only-binary :all: --python-version "$python_version" "$@" \
    --constraint "$source/constraints.txt" pip "$(echo "$work"/out/plantgate-*.whl)[demo,mcp,modbus,notify,s7,sql]"

cp "$source/systemd/install.sh" "$source"/systemd/plantgate.* "$work/out"
(cd "$work/out" && sha256sum -- * >"$work/SHA256SUMS" && mv "$work/SHA256SUMS" .)
mkdir -p "$(dirname "$folder")"
rm -rf "$folder"
mv "$work/out" "$folder"
echo "Copy $folder to the box, and there run: sudo sh plantgate-$arch/install.sh"

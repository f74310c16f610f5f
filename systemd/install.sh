#!/bin/sh
# Installs or upgrades plantgate as a systemd service. The config, secrets and data are never replaced.
set -eu
umask 022

usage="usage: install.sh [--wheels FOLDER] [--python PROGRAM] [--root FOLDER]
  --wheels  install from this folder, with no network (default: the folder of this script, if it has wheels)
  --python  Python 3.11 or later, outside /home and /root (default: /usr/bin/python3)
  --root    install under this folder instead of /, and start nothing"

fail() {
    echo "install.sh: $1" >&2
    exit "${2:-1}"
}

here=$(cd "$(dirname "$0")" && pwd)
root='' wheels='' python=/usr/bin/python3
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) echo "$usage" && exit ;;
    --wheels | --python | --root) [ -n "${2:-}" ] || fail "$1 needs a value" 2 ;;
    *) fail "$usage" 2 ;;
    esac
    case $1 in
    --wheels) wheels=$(realpath "$2") ;;
    --python) python=$2 ;;
    --root) root=$(realpath -m "$2") && root=${root%/} ;;
    esac
    shift 2
done
[ -f "$here/wheels.sh" ] || wheels=${wheels:-$here} # only a checkout has that script

home=$root/opt/plantgate
etc=$root/etc/plantgate
[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run this as root: sudo $0"
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "$python is not Python 3.11 or later; install one, and name it with --python"
case $root:$("$python" -c 'import sys; print(sys.base_prefix)') in
:/home/* | :/root/*) fail "the service cannot see a Python in a home folder; name another with --python" ;;
esac

# Each release is built beside the one in use and swapped in whole, so a failure changes nothing.
mkdir -p "$home"
exec 9>"$home/.lock"
flock -n 9 || fail "another install.sh is running"
release=$(mktemp -d "$home/release-$(date +%Y%m%d)-XXXX")
chmod 755 "$release"
trap 'rm -rf "$release"' EXIT
trap 'exit 1' HUP INT TERM

extras='[demo,mcp,modbus,notify,s7,sql]'
if [ -n "$wheels" ]; then
    set -- "$wheels"/pip-*.whl
    [ -f "$1" ] || fail "$wheels was not made by 'make wheels'"
    (cd "$wheels" && sha256sum --check --quiet SHA256SUMS) || fail "$wheels is damaged; copy it again"
    # Debian ships Python without pip, so pip runs from its own wheel.
    "$python" -m venv --without-pip "$release"
    PIP_CONFIG_FILE=/dev/null "$release/bin/python" -I "$1/pip" install --isolated --quiet --no-cache-dir \
        --no-index --find-links "$wheels" "plantgate$extras" ||
        fail "these wheels do not fit $(uname -m) with $("$python" -V); make them again for that"
else
    "$python" -m venv "$release" || fail "install Python's venv module (apt install python3-venv)"
    "$release/bin/python" -m pip install --quiet -c "$here/../constraints.txt" "$here/..$extras"
fi

if [ -e "$etc/plantgate.yaml" ]; then
    "$release/bin/python" -I -m gateway.cli check -c "$etc/plantgate.yaml" >/dev/null ||
        fail "the new release does not accept $etc/plantgate.yaml; nothing was changed"
else
    "$release/bin/python" -I -m gateway.cli init -c "$etc/plantgate.yaml" >/dev/null
fi
"$release/bin/python" -I -m gateway.cli schema >"$etc/plantgate.schema.json"
install -d -m 700 "$etc/secrets"
# With this link, `dataDir: ./data` is right on a laptop and here alike.
[ -e "$etc/data" ] || [ -L "$etc/data" ] || ln -s ../../var/lib/plantgate "$etc/data"

install -D -m 644 "$here/plantgate.service" "$root/etc/systemd/system/plantgate.service"
install -D -m 644 "$here/plantgate.sysusers" "$root/etc/sysusers.d/plantgate.conf"
install -D -m 755 "$here/plantgate.sh" "$root/usr/local/bin/plantgate"
install -d -m 700 "$root/var/lib/plantgate"
if [ -z "$root" ]; then
    systemd-sysusers plantgate.conf
    chown plantgate:plantgate /var/lib/plantgate
fi

previous=$(readlink "$home/current" || true)
ln -sfn "$(basename "$release")" "$home/next"
trap - EXIT
mv -T "$home/next" "$home/current"
[ -z "$previous" ] || ln -sfn "$previous" "$home/previous"
for old in "$home"/release-*; do
    [ "$old" = "$release" ] || [ "$old" = "$home/$previous" ] || rm -rf "$old"
done

if [ -z "$root" ]; then
    systemctl daemon-reload
    systemctl try-restart plantgate.service 9>&-
fi
if [ -n "$previous" ]; then
    echo "Upgraded. The release before is kept as $home/previous."
else
    echo "Installed. Edit $etc/plantgate.yaml, then:"
    echo "  sudo plantgate check --connect"
    echo "  sudo systemctl enable --now plantgate"
fi

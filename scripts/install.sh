#!/bin/sh
# Installs a Redis server for the demo and the tests.
#
#   install-server.sh                 only if none is on PATH; conda-forge's goes to .servers/default
#   install-server.sh NAME SPEC       conda-forge's package SPEC, into .servers/NAME
set -eu
servers=$(cd "$(dirname "$0")/.." && pwd)/.servers

first_of() {
    for program in "$@"; do
        command -v "$program" && return
    done
    return 1
}

from_conda_forge() {
    "$conda" create --yes --quiet --prefix "$servers/$1" --override-channels --channel conda-forge "$2"
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

conda=$(first_of micromamba mamba conda) || conda=

if [ $# = 2 ]; then
    [ ! -d "$servers/$1/bin" ] || exit 0
    if [ -z "$conda" ]; then
        echo "Installing $2 needs micromamba, mamba or conda." >&2
        exit 1
    fi
    from_conda_forge "$1" "$2"
    exit
fi

PATH=$PATH:$servers/default/bin
first_of redis-server valkey-server >/dev/null && exit 0

printf 'Neither redis-server nor valkey-server is on PATH. Installing one ' >&2
if [ -n "$conda" ]; then
    echo "from conda-forge, into .servers/default." >&2
    from_conda_forge default redis-server
    exit
fi
manager=$(first_of apt-get dnf apk pacman brew) || {
    echo "needs conda, apt-get, dnf, apk, pacman or brew, and none was found." >&2
    exit 1
}
echo "with ${manager##*/}, which may also enable it as a service." >&2
case ${manager##*/} in
apt-get)
    as_root apt-get update -qq
    as_root apt-get install --yes --no-install-recommends redis-server
    ;;
dnf) as_root dnf install --assumeyes valkey || as_root dnf install --assumeyes redis ;;
apk) as_root apk add redis ;;
pacman) as_root pacman --sync --noconfirm valkey ;;
brew) brew install redis ;;
esac

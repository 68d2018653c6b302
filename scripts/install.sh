#!/bin/sh
# Installs the programs that the Makefile needs.
#
#   install.sh PROGRAM...       Installs each program that is not on PATH, with the system's package
#                               manager. If there is a conda client, Redis comes from conda-forge
#                               instead, and goes into .servers/default.
#   install.sh --server NAME    Installs a server from conda-forge into .servers/NAME. NAME is
#                               redis-VERSION or valkey.
#   install.sh --peers          Installs Sidekiq and Laravel from Debian, for `make test-peers` and `make bench`.
set -eu
servers=$(cd "$(dirname "$0")/.." && pwd)/.servers
PATH=$PATH:$servers/default/bin:$servers/tools

fail() {
    echo "$*" >&2
    exit 1
}

first_on_path() {
    for candidate; do
        command -v "$candidate" >/dev/null && echo "$candidate" && return
    done
    return 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

from_conda_forge() {
    [ -n "$conda" ] || fail "Installing $2 needs micromamba, mamba or conda."
    echo "Installing $2 from conda-forge, into .servers/$1." >&2
    "$conda" create --yes --quiet --prefix "$servers/$1" --override-channels -c conda-forge "$2"
}

# Debian 12 has promtool only in the prometheus package. Installing that package would start a
# service, so this unpacks the one program.
unpack_promtool() {
    package=promtool
    apt-cache show "$package" 2>/dev/null | grep -q '^Filename:' || package=prometheus
    mkdir -p "$servers/tools"
    cd "$servers/tools"
    apt-get download -qq "$package"
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x --strip-components 3 ./usr/bin/promtool
    rm "$package"_*.deb
}

from_system() {
    manager=$(first_on_path apt-get dnf apk pacman brew) || fail "Please install $1."
    echo "Installing it with $manager." >&2
    case $manager:$1 in
    *:systemd-analyze) package=systemd ;;
    brew:node | brew:npm) package=node ;;
    *:node) package=nodejs ;;
    apt-get:php | dnf:php) package=php-cli ;;
    dnf:promtool) package=golang-github-prometheus ;;
    *:promtool) package=prometheus ;;
    apt-get:luacheck) package=lua-check ;;
    dnf:redis-server | pacman:redis-server) package=valkey ;;
    apk:redis-server | brew:redis-server) package=redis ;;
    *) package=$1 ;;
    esac
    case $manager in
    apt-get)
        as_root apt-get update -qq
        if [ "$1" = promtool ]; then
            (unpack_promtool)
        else
            as_root apt-get install -qq --yes --no-install-recommends "$package"
        fi
        ;;
    dnf) as_root dnf install --assumeyes "$package" ;;
    apk) as_root apk add "$package" ;;
    pacman) as_root pacman --sync --noconfirm "$package" ;;
    brew) brew install "$package" ;;
    esac
}

conda=$(first_on_path micromamba mamba conda) || conda=

if [ "$1" = --peers ]; then
    set -- ruby-sidekiq ruby-redis-namespace ruby-gitlab-sidekiq-fetcher \
        php-cli php-redis php-laravel-framework
    command -v apt-get >/dev/null || fail "The tests against real workers need Debian's $*."
    if ! dpkg --status "$@" >/dev/null 2>&1; then
        as_root apt-get update -qq
        as_root apt-get install -qq --yes --no-install-recommends "$@"
    fi
    exit
fi

if [ "$1" = --server ]; then
    case $2 in
    valkey) package=valkey-server ;;
    *) package=redis-server=${2#redis-} ;;
    esac
    [ -d "$servers/$2/bin" ] || from_conda_forge "$2" "$package"
    exit
fi

for program; do
    alternative=$program
    [ "$program" != redis-server ] || alternative=valkey-server
    first_on_path "$program" "$alternative" >/dev/null && continue
    echo "$program is not on PATH." >&2
    if [ "$program" = redis-server ] && [ -n "$conda" ]; then
        from_conda_forge default redis-server
    else
        from_system "$program"
    fi
done

#!/bin/sh
# Installs whichever are missing of Redis, PostgreSQL and the C compiler that
# the race detector needs.
set -eu

has() { command -v "$1" >/dev/null; }

apt_packages="" brew_packages=""
if ! has "${TIERCACHE_REDIS_SERVER:-redis-server}" && ! has valkey-server; then
	apt_packages="redis-server" brew_packages="redis"
fi
if [ -z "$("$(dirname "$0")/postgres-bin.sh")" ]; then
	apt_packages="$apt_packages postgresql" brew_packages="$brew_packages postgresql@17"
fi
if [ "$(uname)" = Linux ] && ! has "$(go env CC)"; then
	apt_packages="$apt_packages gcc libc6-dev" brew_packages="$brew_packages gcc"
fi
[ -n "$apt_packages" ] || exit 0

# The lists are split into words on purpose.
if has apt-get; then
	sudo=""
	[ "$(id -u)" = 0 ] || sudo=sudo
	echo "Installing for the tests: $sudo apt-get install $apt_packages"
	$sudo apt-get update -qq
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $apt_packages
elif has brew; then
	echo "Installing for the tests: brew install $brew_packages"
	brew install $brew_packages
else
	echo "Found neither apt-get nor brew. Please install: $apt_packages" >&2
	exit 1
fi

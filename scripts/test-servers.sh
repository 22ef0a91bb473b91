#!/bin/sh
# Runs "go test" with the given arguments once on each supported server,
# installed from conda-forge into the user's cache directory.
set -eu

servers="redis-server=6.2 redis-server=8 valkey-server=9"
cache="${XDG_CACHE_HOME:-$HOME/.cache}/tiercache"

failed=""
for spec in $servers; do
	prefix="$cache/$(echo "$spec" | tr = -)"
	binary="$prefix/bin/${spec%=*}"
	if [ ! -x "$binary" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "micromamba is needed to install $spec, and is not on the PATH." >&2
			exit 1
		fi
		echo "Installing $spec from conda-forge into $prefix."
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$spec"
	fi
	"$binary" --version
	TIERCACHE_REDIS_SERVER="$binary" go test "$@" || failed="$failed $spec"
done
if [ -n "$failed" ]; then
	echo "Failed on:$failed" >&2
	exit 1
fi

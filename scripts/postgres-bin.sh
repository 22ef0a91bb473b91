#!/bin/sh
# Prints the directory of PostgreSQL's initdb, which Debian and Homebrew keep off the PATH.
for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb \
	/opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb; do
	if [ -x "$initdb" ]; then
		dirname "$initdb"
		break
	fi
done

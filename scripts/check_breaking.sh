#!/bin/sh
# Fails if protos/ has a change that breaks clients of the git ref that it is given.
set -eu
[ -n "$1" ] || { echo "Name a release: make breaking AGAINST=git-ref" >&2; exit 2; }
git rev-parse --quiet --verify --end-of-options "$1:protos" > /dev/null ||
    { echo "\`$1\` is not a git ref with a folder protos/. Has it been fetched?" >&2; exit 2; }
release=$(mktemp -d)
trap 'rm -rf "$release"' EXIT
# buf can read a ref by itself, but would not find google/api there.
git archive "$1" protos | tar -x -C "$release"
mkdir "$release/build"
cp -R build/googleapis "$release/build"
cp buf.yaml "$release"
"$BUF" breaking protos --against "$release/protos"
echo "Nothing breaks clients of $1."

#!/bin/sh
# Installs the last commit with pip, from a wheel and from a git URL, and runs the example with each outside the checkout.
set -eu
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing here, so what is used is compiled once, on first use
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$checkout" "$scratch/clone"
.venv/bin/uv build --quiet --out-dir "$scratch/dist" "$scratch/clone"
.venv/bin/python -m venv "$scratch/venv"
cp -r "$scratch/clone/examples" "$scratch/clone/scripts" "$scratch"
cd "$scratch"
for source in "$scratch"/dist/*.whl "git+file://$scratch/clone"; do
    venv/bin/python -m pip uninstall --quiet --quiet --yes moorage
    venv/bin/python -m pip install --quiet --no-compile --disable-pip-version-check "$source"
    PATH="$scratch/venv/bin:$PATH" sh scripts/demo.sh > output 2>&1 || { cat output; exit 1; }
    grep 'epoch  40' output
    venv/bin/python -c 'from moorage import AsyncClient'
done

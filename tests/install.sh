#!/usr/bin/env bash
# Install a built wheel outside the checkout and train with it, then do the same from a git URL.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$root/.venv/bin/python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log; exit 1; }
"$root/.venv/bin/python" -m venv venv

trains() {
    venv/bin/greenroom train CartPole-v1 --algo dqn --steps 2000 --run-dir "$1"
    venv/bin/greenroom evaluate "$1" --episodes 2
    venv/bin/python -c 'import sys, greenroom; assert greenroom.__file__.startswith(sys.prefix), greenroom.__file__'
}

venv/bin/pip install -q -c "$root/constraints.txt" dist/*.whl
trains from-wheel

venv/bin/pip uninstall -q -y greenroom
venv/bin/pip install -q -c "$root/constraints.txt" "git+file://$root"
trains from-git

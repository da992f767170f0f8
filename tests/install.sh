#!/usr/bin/env bash
# Build the package and train with it outside the checkout: from the wheel, from a git URL, and on the Python of
# $CONDA_PYTHON, which micromamba installs with a CPU build of torch.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

quietly() {
    "$@" >log 2>&1 || { cat log; exit 1; }
}

# Fails unless the wheel holds exactly the source files that git knows, and none that it ignores.
check_contents() {
    diff <(cd "$root" && git ls-files --cached --others --exclude-standard actor common learner proto greenroom |
        grep -E '\.|/py.typed$' | grep -v '\.sh$' | sed 's|^greenroom/||' | sort) \
        <("$python" -m zipfile --list "$1" | grep -o '^greenroom/[^ ]*' | sed 's|^greenroom/||' | sort)
}

train_with() {
    local run
    run=$(mktemp -d -p .)
    "$1/bin/greenroom" train CartPole-v1 --algo dqn --set prioritized=true --actors 1 --steps 3000 --run-dir "$run"
    "$1/bin/greenroom" evaluate "$run" --episodes 2
    "$1/bin/python" -c 'import sys, greenroom
assert greenroom.__file__.startswith(sys.prefix), greenroom.__file__
assert greenroom.Run(sys.argv[1]).summary["updates"] > 0' "$run"
}

# From a copy, since setuptools would add whatever an earlier build has left in the checkout's build folder.
mkdir checkout
(cd "$root" && git ls-files -z --cached --others --exclude-standard | tar --null --files-from - --create) | tar -x -C checkout
quietly "$python" -m build --wheel --outdir from-checkout checkout
quietly "$python" -m build --outdir from-sdist checkout
check_contents from-checkout/*.whl
check_contents from-sdist/*.whl
wheel=$(echo from-sdist/*.whl)

"$python" -m venv venv
venv/bin/pip install -q -c "$root/constraints.txt" "$wheel"
train_with venv

venv/bin/pip uninstall -q -y greenroom
venv/bin/pip install -q -c "$root/constraints.txt" "git+file://$root"
train_with venv

quietly micromamba create -y -p "$work/conda" -c conda-forge "python=${CONDA_PYTHON:?}" pytorch-cpu pip
# Holding torch at the installed version keeps pip from replacing it with a CUDA build of several gigabytes.
grep -v '^torch==' "$root/constraints.txt" >constraints.txt
conda/bin/pip list --format freeze | grep '^torch==' >>constraints.txt
conda/bin/pip install -q -c constraints.txt --only-binary :all: "$wheel"
train_with conda
conda/bin/pip install -q -c constraints.txt --only-binary :all: --dry-run "$wheel[dev]"
echo "It installs and trains on $(conda/bin/python --version) with $(tail -1 constraints.txt)."

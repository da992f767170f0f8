#!/usr/bin/env bash
# Write the Python stubs of proto/*.proto. With --check, only fail if the committed ones differ.
#
# Stubs refuse a runtime older than their generator, so this uses the oldest grpcio-tools that greenroom supports. It
# gets an environment of its own because it pins an old protobuf.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=.venv-stubs
if ! "$tools/bin/python" -c 'import grpc_tools' 2>/dev/null; then
    "${PYTHON:-python3}" -m venv "$tools"
    "$tools/bin/pip" install --quiet grpcio-tools==1.71.0
fi
out=.
if [[ ${1:-} == --check ]]; then
    out=$(mktemp -d)
    trap 'rm -rf "$out"' EXIT
fi
"$tools/bin/python" -m grpc_tools.protoc -I. --python_out="$out" --pyi_out="$out" greenroom/proto/*.proto
"$tools/bin/python" -m grpc_tools.protoc -I. --grpc_python_out="$out" greenroom/proto/control.proto
for stub in "$out"/greenroom/proto/*_pb2*; do
    cmp "$stub" "proto/${stub##*/}" || { echo "The stubs are out of date. Run: make stubs" >&2; exit 1; }
done

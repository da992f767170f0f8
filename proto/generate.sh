#!/usr/bin/env bash
# Write the Python stubs of proto/*.proto under OUT/greenroom/proto (by default, in place).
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
out=${1:-.}
"$tools/bin/python" -m grpc_tools.protoc -I. --python_out="$out" --pyi_out="$out" greenroom/proto/*.proto
"$tools/bin/python" -m grpc_tools.protoc -I. --grpc_python_out="$out" greenroom/proto/control.proto

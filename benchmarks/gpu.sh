#!/usr/bin/env bash
# Checks and times everything on a CUDA GPU. usage: benchmarks/gpu.sh [OPTIONS OF occstream bench]
set -euo pipefail
cd "$(dirname "$0")/.."
python -m pytest -m cuda
python -m occstream bench --device cuda --parts step kernels presets training growth stream "$@"

#!/usr/bin/env bash
# Trains the bundled model. Run it again to resume.
# usage: recipes/tiny.sh STREET WORK_FOLDER
set -euo pipefail
street=$1 work=$2

occstream train "$street" --frames 0:48 --minutes 30 --out "$work/street"
occstream train "$street" --frames 0:48 --minutes 60 --out "$work/mixed" --init "$work/street" \
    --simulation.share 0.85 --clips.batch-size 2 --clips.streams 6 --model.decoded-share 0.175
python "$(dirname "$0")/bundle.py" "$work/mixed"

#!/usr/bin/env bash
# The published two stages of 12 epochs, on eight GPUs. Run it again to resume.
# usage: recipes/paper.sh nuscenes|waymo ROOT WORK_FOLDER [OPTIONS OF occstream train]
# LAUNCH replaces the launcher, as in LAUNCH="srun python". EPOCHS replaces the length of a stage.
set -euo pipefail
root=$2 work=$3
case $1 in
    nuscenes) sizes=() ;;
    waymo) sizes=(--model.image-height 256 --model.image-width 704) ;;
    *) echo "the data set must be nuscenes or waymo, not $1" >&2; exit 2 ;;
esac
shift 3
read -ra launch <<< "${LAUNCH:-torchrun --standalone --nproc-per-node 8}"
stage=("${launch[@]}" -m occstream train "$root" --preset paper --validation "$root")
stage+=(--epochs "${EPOCHS:-12}" "${sizes[@]}" "$@")

"${stage[@]}" --out "$work/stage1"
"${stage[@]}" --out "$work/stage2" --init "$work/stage1" --clips.warmup-frames 5 --clips.gradient-frames 3

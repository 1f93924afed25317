#!/usr/bin/env bash
# Trains the bundled model on two CPU cores. Run it again to resume.
# usage: recipes/tiny.sh STREET WORK_FOLDER
set -euo pipefail
street=$1 work=$2
export OMP_NUM_THREADS=1  # Two processes of one thread get through more frames than one of two.
train=(-m occstream train "$street" --frames 0:48 --device cpu --simulation.wild-scenes 0.3)
train+=(--clips.pool 60 --clips.streams 4 --clips.steps-per-clip 6 --model.decoded-share 0.175)
city=(--simulation.share 0.85 --clips.reuse 3 --optimiser.learning-rate 0.002)
both=(--simulation.share 0.62 --clips.reuse 2 --frozen-first-stage)
pair=(torchrun --standalone --nproc-per-node 2 "${train[@]}" --optimiser.ramp-share 0.01)

python "${train[@]}" "${city[@]}" --steps 1400 --out "$work/1"
"${pair[@]}" "${city[@]}" --steps 5000 --seed 1 --init "$work/1" --out "$work/2"
"${pair[@]}" "${both[@]}" --steps 950 --optimiser.learning-rate 0.0012 --seed 2 --init "$work/2" --out "$work/3"
"${pair[@]}" "${both[@]}" --steps 1900 --optimiser.learning-rate 0.0009 --seed 3 --init "$work/3" --out "$work/4" \
    --simulation.fisheye-rigs 0.08
"${pair[@]}" --simulation.share 0.7 --clips.reuse 3 --frozen-first-stage --simulation.fisheye-rigs 0.05 \
    --steps 3200 --optimiser.learning-rate 0.0012 --seed 4 --init "$work/4" --out "$work/5"
python "$(dirname "$0")/bundle.py" "$work/5"

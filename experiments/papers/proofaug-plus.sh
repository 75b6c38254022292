#!/bin/sh
# The ProofAug+ paper's run (its section 4.1). Further flags go to `plpo train` and `plpo eval`.
# MODEL is Qwen2.5-1.5B-Instruct after `plpo sft`. PRESET picks a baseline, such as grpo-hybrid.
set -eu
. "$(dirname "$0")/step.sh"
[ $# -ge 4 ] || { echo "usage: $0 MODEL TRAINING-PROBLEMS TEST-PROBLEMS OUT [FLAGS]" >&2; exit 2; }
model=$1 training=$2 test=$3 out=$4
shift 4

step plpo train "${PRESET:-proofaug-plus}" --model "$model" --problems "$training" --out "$out/train" \
    --iterations "${ITERATIONS:-1000}" --overlap "$@" ${TRAIN_FLAGS:-}
step plpo eval --model "$out/train" --problems "$test" --out "$out/eval" --seeds 3 "$@"

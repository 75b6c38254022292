#!/bin/sh
# The T-RL paper's runs (its section 4.1). Further flags go to `plpo train` and `plpo eval`.
# MODEL is Qwen2.5-1.5B after `plpo sft`, or with SIZE=8b Goedel-Prover-V2. PRESET picks a baseline, such as grpo.
set -eu
. "$(dirname "$0")/step.sh"
[ $# -ge 5 ] || { echo "usage: $0 MODEL TRAINING-PROBLEMS FLAWED-PROOFS TEST-PROBLEMS OUT [FLAGS]" >&2; exit 2; }
model=$1 training=$2 flawed=$3 test=$4 out=$5
shift 5
case ${SIZE:-1.5b} in
    1.5b) set -- --max-prompt-tokens 2000 --max-response-tokens 8096 "$@" ;;
    8b) set -- --max-prompt-tokens 4000 --max-response-tokens 20000 --tensor-parallel 4 --sample-batch 32 \
        --vllm-seconds 7200 "$@" ;;
    *) echo "SIZE must be 1.5b or 8b" >&2; exit 2 ;;
esac

[ "${PRESET:-}" != expert-iteration ] || flawed=  # it has no refinement task
step plpo train "${PRESET:-t-rl}" --model "$model" --problems "$training" ${flawed:+--flawed-proofs "$flawed"} \
    --out "$out/train" --iterations "${ITERATIONS:-1000}" "$@" ${TRAIN_FLAGS:-}
step plpo eval --model "$out/train" --problems "$test" --out "$out/eval" --samples 32 --rounds 4 --temperature 0.7 \
    --prompt-style reasoning --proof-seconds 100 "$@"

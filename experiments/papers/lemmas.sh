#!/bin/sh
# The three experiments of Rawson, Bhayat and Reger (their section 5). Further flags go to each.
set -eu
. "$(dirname "$0")/step.sh"
[ $# -ge 2 ] || { echo "usage: $0 TPTP OUT [FLAGS]" >&2; exit 2; }
tptp=$1 out=$2
shift 2

step python -m experiments.lemmas.pilot --scale paper --tptp "$tptp" --out "$out/pilot" "$@"
step python -m experiments.lemmas.church --scale paper --out "$out/church" "$@"
step python -m experiments.lemmas.table2 --scale paper --problems "$tptp/Problems/GRP" --out "$out/table2" "$@"

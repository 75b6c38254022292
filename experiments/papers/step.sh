# `step COMMAND...` runs a command and passes SIGTERM on to it, so that a pre-empted run can checkpoint.
step() {
    "$@" &
    child=$!
    trap 'kill -TERM $child 2>/dev/null || :; wait $child || :; exit 143' TERM INT
    wait $child
}

#!/bin/sh
# A consumer is killed in the middle of a job, and its message comes back and completes.
# Run it on a private Redis:  qctl sandbox -- sh examples/demo.sh
set -eu
: "${QCTL_URL:?run this as: qctl sandbox -- sh examples/demo.sh}"
export QCTL_NAMESPACE="demo-$$"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say() { printf '\n# %s\n' "$*"; }

# Shows a qctl command, runs it, and stops the demo unless it exits as expected.
expect() {
    expected=$1
    shift
    printf '$ qctl'
    for word; do
        case $word in
        *[!A-Za-z0-9-]*) printf " '%s'" "$word" ;;
        *) printf ' %s' "$word" ;;
        esac
    done
    echo
    code=0
    qctl "$@" 2>&1 || code=$?
    [ "$code" = 0 ] || echo "(exit $code)"
    [ "$code" = "$expected" ] || exit 1
}

say "Publish twice, as a script would after a timeout. The message is queued once."
expect 0 publish mail '{"to":"ada"}' --id welcome-42
expect 0 publish mail '{"to":"ada"}' --id welcome-42

say "The same id with other content is a conflict."
expect 4 publish mail '{"to":"bob"}' --id welcome-42

say "A consumer claims the message with a one-second lease, and is killed during the job."
mkfifo "$scratch/receipt"
(
    qctl claim mail --lease 1s --owner web-3 --output "$scratch/job" >"$scratch/receipt"
    exec sleep 600
) &
consumer=$!
receipt=$(cat "$scratch/receipt")
echo "\$ kill -KILL $consumer"
kill -KILL "$consumer"
wait "$consumer" 2>/dev/null || true

say "The lease expires. Nothing is lost, and inspect shows the expired claim and its owner."
while qctl check mail >/dev/null; do sleep 0.2; done
expect 0 inspect
expect 0 inspect mail --state expired

say "A drain puts the message back in the queue."
expect 0 drain mail

say "If the consumer had only been frozen, its late ack would now be refused."
expect 5 ack mail "$receipt"

say "A worker gets the message, on its second attempt, and completes it."
expect 0 work mail --until-empty -- sh -c 'cat; echo'
expect 0 inspect

say "Even now, publishing the message again queues nothing."
expect 0 publish mail '{"to":"ada"}' --id welcome-42

#!/usr/bin/env bash
# Run this with: qctl work mail --persistent -- bash child.sh
# It needs jq. Give every command its own stdin, or the command may read the worker's next message.
# QCTL_ID is set only for a command that runs once for each message.
[ -z "$QCTL_ID" ] || { echo "run this program with --persistent" >&2 && exit 1; }
while read -r message; do # the loop ends when the worker closes stdin
    if to=$(jq --exit-status --raw-output .payload.to <<<"$message"); then
        echo "sending to $to"
        answer='{id, status: "ok", result: "sent"}'
    else
        answer='{id, status: "retry", reason: "no address"}'
    fi
    jq --compact-output "$answer" <<<"$message" >&3
done

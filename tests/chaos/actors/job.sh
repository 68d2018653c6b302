#!/usr/bin/env bash
# A job that is a command, as jobs.py has them as functions. $1 is the history to write to.
history=$1 receipt=${QCTL_PROGRESS##*/[0-9]-} worker=$PPID

note() {
    printf '{"event":"%s","time":%s,"pid":%s,"receipt":"%s"}\n' \
        "$1" "${EPOCHREALTIME/,/.}" "$worker" "$receipt" >>"$history"
}

live() {
    for ((n = 0; n < $1; n++)); do
        note alive
        sleep 0.1
    done
}

printf %s "$receipt"
echo "running $QCTL_ID" >&2
case $((RANDOM % 100)) in
[0-5]) exit 1 ;;
[6-8]) exit 65 ;;
9 | 1[01]) exit 75 ;;
1[2-4]) kill -KILL $$ ;;
1[56]) trap 'exit 0' TERM && live 100 && exit 1 ;;
17) trap '' TERM && live 100 && exit 1 ;;
1[89]) set -m && { live 100 & } && exit 1 ;;
2[0-4]) live 3 & ;;
25) ((RANDOM % 3)) || live 100 & ;;
26) ((RANDOM % 4)) || { note crash && kill -KILL "$worker" && live 100 && exit 1; } ;;
esac
note succeeded

#!/usr/bin/env bash
# The job of the `qctl work` actor. Like the jobs in jobs.py, it ends in a random way.
# $1 is the history file. The job's output is its receipt, which is part of $QCTL_PROGRESS.
history=$1 receipt=${QCTL_PROGRESS##*/[0-9]-} worker=$PPID

record_event() {
    printf '{"event":"%s","time":%s,"pid":%s,"receipt":"%s"}\n' \
        "$1" "${EPOCHREALTIME/,/.}" "$worker" "$receipt" >>"$history"
}

# Keeps running for $1 tenths of a second, and records that this process is still alive.
stay_alive() {
    for ((n = 0; n < $1; n++)); do
        record_event alive
        sleep 0.1
    done
}

printf %s "$receipt"
echo "running $QCTL_ID" >&2
case $((RANDOM % 100)) in
[0-5]) exit 1 ;; # fail, to be retried
[6-8]) exit 65 ;; # fail for good
9 | 1[01]) exit 75 ;; # snooze
1[2-4]) kill -KILL $$ ;;
# Run past the job timeout, and then either exit with 0 on SIGTERM or ignore SIGTERM.
1[56]) trap 'exit 0' TERM && stay_alive 100 && exit 1 ;;
17) trap '' TERM && stay_alive 100 && exit 1 ;;
# Leave a background process behind. The first case gives it a process group of its own.
1[89]) set -m && { stay_alive 100 & } && exit 1 ;;
2[0-4]) stay_alive 3 & ;;
25) ((RANDOM % 3)) || stay_alive 100 & ;;
# Kill the worker, and keep running.
26) ((RANDOM % 4)) || { record_event crash && kill -KILL "$worker" && stay_alive 100 && exit 1; } ;;
esac
record_event succeeded

#!/bin/sh
# start-cluster.sh PORT PORT PORT: runs a durable cluster, with its data in the current folder.
#
# The nodes announce 127.0.0.1, so a container has to publish each port under its own number.
# The variable BIND sets the address to listen on. The default is 0.0.0.0.
set -eu
pids=
addresses=

stop() {
    # shellcheck disable=SC2086
    kill $pids 2>/dev/null || true
    wait
}
trap stop EXIT
trap 'exit 0' INT TERM

for port; do
    mkdir -p "$port"
    redis-server --bind "${BIND:-0.0.0.0}" --port "$port" --dir "$port" --protected-mode no \
        --cluster-enabled yes --cluster-announce-ip 127.0.0.1 \
        --save '' --appendonly yes --appendfsync always &
    pids="$pids $!"
    addresses="$addresses 127.0.0.1:$port"
    until [ "$(redis-cli -p "$port" ping 2>/dev/null)" = PONG ]; do
        kill -0 $!
        sleep 0.1
    done
done

if ! redis-cli -p "$1" cluster info | grep -q cluster_slots_assigned:16384; then
    # shellcheck disable=SC2086
    redis-cli --cluster create $addresses --cluster-yes
fi
echo "The cluster is formed."
wait

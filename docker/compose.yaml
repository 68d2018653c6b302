# Standalone Redis on port 6379, and a three-node cluster on ports 7001 to 7003.
# The ports are published only on 127.0.0.1.
name: qctl

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s

  cluster:
    image: redis:8
    command: [sh, /start-cluster.sh, "7001", "7002", "7003"]
    ports: ["127.0.0.1:7001-7003:7001-7003"]
    volumes: ["./start-cluster.sh:/start-cluster.sh:ro", "cluster:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 7001 cluster info | grep -q cluster_state:ok"]
      interval: 2s
      start_period: 20s

  qctl:
    profiles: [tool]
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # The cluster's nodes announce 127.0.0.1, so qctl must share their network to reach them.
    network_mode: service:cluster
    environment:
      QCTL_URL: redis://redis:6379
    depends_on:
      redis: {condition: service_healthy}
      cluster: {condition: service_healthy}

volumes:
  redis:
  cluster:

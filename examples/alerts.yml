# Prometheus alert rules for `qctl metrics --listen`. Tune the times to your queues.
groups:
  - name: qctl
    rules:
      - alert: QctlCannotReadRedis
        expr: qctl_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: qctl cannot read Redis or one of its shards, so no alert can fire for those queues.

      - alert: QctlQueueBroken
        expr: qctl_queue_readable == 0 or qctl_inconsistent_entries > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.queue }} has a wrong or a lost key. Run qctl doctor."

      - alert: QctlLeasesNotReclaimed
        expr: qctl_oldest_expired_seconds > 300
        labels: {severity: page}
        annotations:
          summary: "No worker or sweep is reclaiming {{ $labels.queue }}. Run qctl drain."

      - alert: QctlBacklogOld
        expr: qctl_oldest_pending_seconds > 900 and qctl_paused == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The oldest message of {{ $labels.queue }} has waited over 15 minutes."

      - alert: QctlUnserved
        expr: qctl_unserved == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Nobody takes the messages of {{ $labels.queue }}. Run qctl workers."

      - alert: QctlOverdue
        expr: qctl_oldest_due_seconds > 300 and qctl_paused == 0
        labels: {severity: page}
        annotations:
          summary: "Delayed messages of {{ $labels.queue }} are overdue. Run qctl drain."

      - alert: QctlJobRunsLong
        expr: qctl_oldest_claim_seconds > 3600
        labels: {severity: page}
        annotations:
          summary: "A job of {{ $labels.queue }} has run for an hour. Run qctl inspect --state claimed."

      - alert: QctlMoveUnfinished
        expr: qctl_oldest_moving_seconds > 60
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Messages of {{ $labels.queue }} wait in its outbox. Run qctl drain."

      - alert: QctlKeysBlocked
        expr: qctl_blocked_keys + qctl_stranded_keys > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Ordering keys of {{ $labels.queue }} have stopped. Run qctl inspect."

      - alert: QctlLeftPaused
        expr: qctl_paused == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} is still paused. Run qctl resume."

      - alert: QctlQuarantine
        expr: qctl_messages{state="quarantined"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} has quarantined messages. Run qctl inspect."

      - alert: QctlFailures
        expr: increase(qctl_events_total{event="failed"}[1h]) > 10
        labels: {severity: ticket}
        annotations:
          summary: "Messages of {{ $labels.queue }} are failing. Run qctl inspect --by-reason."

      # Up to utopia-php/queue 1.4 a job at work looks like a stranded one. Where workers are
      # never idle, compare with their number in place of 0.
      - alert: QctlUtopiaStranded
        expr: min_over_time(qctl_utopia_unattended[1h]) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} may have stranded PHP jobs. Run qctl utopia reclaim."

      - alert: QctlUtopiaReservationExpired
        expr: qctl_utopia_expired > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "A dead PHP worker has messages of {{ $labels.queue }}. Run qctl utopia reclaim."

      - alert: QctlUtopiaGaveUp
        expr: qctl_utopia_entries{state!="processing"} > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} has PHP jobs in its {{ $labels.state }} list."

      # These two need `qctl metrics --foreign`.
      - alert: QctlForeignStuck
        expr: qctl_foreign_jobs{state=~"stuck|doubtful"} > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.system }} {{ $labels.queue }} has {{ $labels.state }} jobs. Run qctl survey."

      - alert: QctlForeignUnseen
        expr: qctl_foreign_up == 0 or qctl_foreign_readable == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: qctl cannot read some queues of other systems. Run qctl survey.

# Prometheus alert rules for `qctl metrics --listen`. To tune a queue's alerts, store thresholds
# with `qctl config`. examples/alerts.test.yml tests these rules.
groups:
  - name: qctl
    rules:
      # With several exporters, repeat this rule for each, as in absent(qctl_up{job="billing"}).
      - alert: QctlExporterGone
        expr: absent(qctl_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Prometheus gets no figures from qctl, so no alert can fire for any queue.

      - alert: QctlCannotReadRedis
        expr: qctl_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: qctl cannot read Redis or a shard, or reads a replica that has lost its primary.

      # This one rule covers every finding. Route it by the label `level`.
      - alert: QctlFinding
        expr: qctl_finding{level!="note"}
        for: 2m
        labels:
          severity: '{{ if eq $labels.level "critical" }}page{{ else }}ticket{{ end }}'
        annotations:
          summary: >-
            {{ or $labels.queue $labels.server }}: {{ $labels.code }} ({{ $labels.level }}).
            Run qctl {{ if $labels.system }}survey{{ else }}inspect{{ end }}.

      # The remaining rules need `qctl metrics --foreign`.
      - alert: QctlForeignUnseen
        expr: qctl_foreign_up == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: qctl cannot read some queues of other systems. Run qctl survey.

      # If a system stores the age of its jobs, QctlFinding already covers an old backlog. Celery
      # stores no age, so this rule fires when the number of pending jobs does not shrink.
      - alert: QctlForeignBacklog
        expr: >-
          qctl_foreign_jobs{state="pending"} > 0
          and resets(qctl_foreign_jobs{state="pending"}[5m]) == 0
          unless ignoring (state) qctl_foreign_oldest_pending_seconds
        for: 15m
        labels: {severity: page}
        annotations:
          summary: >-
            The backlog of {{ $labels.system }} {{ $labels.queue }} has not shrunk for 15 minutes.
            Run qctl survey.

# Run with: promtool test rules examples/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: the exporter goes away after ten minutes
    interval: 1m
    input_series:
      - {series: 'qctl_up{job="qctl"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: QctlExporterGone}
      - {eval_time: 10m, alertname: QctlCannotReadRedis}
      - eval_time: 14m
        alertname: QctlExporterGone
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Prometheus gets no figures from qctl, so no alert can fire for any queue.

  - name: Redis goes away
    interval: 1m
    input_series:
      - {series: qctl_up, values: 1x5 0x10}
      - {series: qctl_foreign_up, values: 1x5 0x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: QctlCannotReadRedis}
      - eval_time: 9m
        alertname: QctlCannotReadRedis
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: qctl cannot read Redis or a shard, or reads a replica that has lost its primary.
      - {eval_time: 9m, alertname: QctlForeignUnseen}
      - eval_time: 12m
        alertname: QctlForeignUnseen
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: qctl cannot read some queues of other systems. Run qctl survey.

  - name: a finding fires an alert, unless it is a note or lasts only briefly
    interval: 1m
    input_series:
      - {series: 'qctl_finding{queue="mail",code="unserved",level="critical"}', values: 1x10}
      - {series: 'qctl_finding{queue="mail",code="paused",level="note"}', values: 1x10}
      - {series: 'qctl_finding{queue="pdf",code="expired",level="critical"}', values: _x4 1 1 stale}
      - {series: 'qctl_finding{server="server",code="eviction",level="warning"}', values: 1x10}
      - series: qctl_finding{system="rq",queue="sms",code="old-backlog",level="warning"}
        values: 1x10
    alert_rule_test:
      - eval_time: 5m
        alertname: QctlFinding
        exp_alerts:
          - exp_labels: {severity: page, queue: mail, code: unserved, level: critical}
            exp_annotations: {summary: "mail: unserved (critical). Run qctl inspect."}
          - exp_labels: {severity: ticket, server: server, code: eviction, level: warning}
            exp_annotations: {summary: "server: eviction (warning). Run qctl inspect."}
          - exp_labels: {severity: ticket, system: rq, queue: sms, code: old-backlog, level: warning}
            exp_annotations: {summary: "sms: old-backlog (warning). Run qctl survey."}

  - name: another system's backlog fires an alert if it has no age and never shrinks
    interval: 1m
    input_series:
      - {series: 'qctl_foreign_jobs{system="celery",queue="stuck",state="pending"}', values: 5+1x30}
      - {series: 'qctl_foreign_jobs{system="celery",queue="busy",state="pending"}', values: 900-9x30}
      - {series: 'qctl_foreign_jobs{system="celery",queue="idle",state="pending"}', values: 0x30}
      - {series: 'qctl_foreign_jobs{system="rq",queue="young",state="pending"}', values: 1x30}
      - {series: 'qctl_foreign_oldest_pending_seconds{system="rq",queue="young"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: QctlForeignBacklog}
      - eval_time: 20m
        alertname: QctlForeignBacklog
        exp_alerts:
          - exp_labels: {severity: page, system: celery, queue: stuck, state: pending}
            exp_annotations:
              summary: The backlog of celery stuck has not shrunk for 15 minutes. Run qctl survey.

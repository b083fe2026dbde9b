# Alert rules for Aftercast. Every replica reports the same models, so each rule takes one value across them.
groups:
  - name: aftercast-service
    rules:
      - alert: AftercastDown
        expr: up{job="aftercast"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus can't scrape {{ $labels.instance }}."
      - alert: AftercastDatabaseDown
        expr: aftercast_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't read its database."
      - alert: AftercastServerErrors
        expr: sum(rate(aftercast_requests_total{status=~"5.."}[5m])) / sum(rate(aftercast_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."
      - alert: AftercastWebhookFailing
        expr: max by (webhook) (aftercast_webhook_retrying) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} takes no events. GET /v1/webhooks shows why."
      - alert: AftercastWebhookGaveUp
        expr: max by (webhook) (increase(aftercast_webhook_given_up_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An event never reached webhook {{ $labels.webhook }}. GET /v1/events still has it."

  - name: aftercast-models
    rules:
      - alert: AftercastDriftAlarm
        expr: max by (model, version) (aftercast_version_alarm) == 1
        labels: {severity: warning}
        annotations:
          summary: "The errors of {{ $labels.model }}:{{ $labels.version }} are worse than expected."
      - alert: AftercastConcern
        expr: max by (model, version, code) (aftercast_version_concern) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}:{{ $labels.version }} has the concern {{ $labels.code }}."
      # A counter begins at its first rejection, which `increase` alone would miss.
      - alert: AftercastRowsRejected
        expr: >-
          sum by (model, cause) (
            (aftercast_model_rows_rejected_total unless aftercast_model_rows_rejected_total offset 15m)
            or increase(aftercast_model_rows_rejected_total[15m])
          ) > 10
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.model }} fail for bad rows: {{ $labels.cause }}."
      # Set this to several times the longest usual wait for an outcome.
      - alert: AftercastNoActuals
        expr: >-
          min by (model) (aftercast_model_last_actual_age_seconds) > 7 * 86400
          and max by (model) (aftercast_model_waiting) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has had no actual for a week."

# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - input_series:
      - {series: 'up{job="aftercast",instance="a"}', values: 1x5 0x10}
      - {series: 'up{job="other",instance="b"}', values: 0x15}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastDown, eval_time: 7m}
      - alertname: AftercastDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: aftercast, instance: a}
            exp_annotations: {summary: "Prometheus can't scrape a."}
  - input_series:
      - {series: 'aftercast_database_up{instance="a"}', values: 1x5 0x10}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastDatabaseDown, eval_time: 7m}
      - alertname: AftercastDatabaseDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a can't read its database."}
  - input_series:
      - {series: 'aftercast_requests_total{status="200"}', values: 0+90x30}
      - {series: 'aftercast_requests_total{status="503"}', values: 0x10 10+10x19}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastServerErrors, eval_time: 12m}
      - alertname: AftercastServerErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "10% of requests fail."}
  - input_series:
      - {series: 'aftercast_webhook_retrying{webhook="1"}', values: 0 2x30}
      - {series: 'aftercast_webhook_retrying{webhook="2"}', values: 1x5 0x25}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastWebhookFailing, eval_time: 10m}
      - alertname: AftercastWebhookFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: "1"}
            exp_annotations: {summary: "Webhook 1 takes no events. GET /v1/webhooks shows why."}
  - input_series:
      - {series: 'aftercast_webhook_given_up_total{webhook="1"}', values: 3x10 4x10}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastWebhookGaveUp, eval_time: 10m}
      - alertname: AftercastWebhookGaveUp
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: "1"}
            exp_annotations: {summary: "An event never reached webhook 1. GET /v1/events still has it."}
  - input_series:
      - {series: 'aftercast_version_alarm{model="houses",version="2",instance="a"}', values: 0x5 1x5}
      - {series: 'aftercast_version_alarm{model="houses",version="2",instance="b"}', values: 0x5 1x5}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastDriftAlarm, eval_time: 5m}
      - alertname: AftercastDriftAlarm
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: houses, version: "2"}
            exp_annotations: {summary: "The errors of houses:2 are worse than expected."}
  - input_series:
      - {series: 'aftercast_version_concern{model="houses",version="2",code="extrapolating"}', values: 0 1x30}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastConcern, eval_time: 10m}
      - alertname: AftercastConcern
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: houses, version: "2", code: extrapolating}
            exp_annotations: {summary: "houses:2 has the concern extrapolating."}
  - input_series:
      - {series: 'aftercast_model_rows_rejected_total{model="houses",cause="missing"}', values: 500x60}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastRowsRejected, eval_time: 30m}
      - alertname: AftercastRowsRejected
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, model: houses, cause: missing}
            exp_annotations: {summary: "Requests to houses fail for bad rows: missing."}
  - input_series:
      - {series: 'aftercast_model_rows_rejected_total{model="houses",cause="missing"}', values: 1x30 5+5x30}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastRowsRejected, eval_time: 30m}
      - alertname: AftercastRowsRejected
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, model: houses, cause: missing}
            exp_annotations: {summary: "Requests to houses fail for bad rows: missing."}
  - input_series:
      - {series: 'aftercast_model_last_actual_age_seconds{model="houses"}', values: 604500+60x10}
      - {series: 'aftercast_model_waiting{model="houses"}', values: 4x10}
      - {series: 'aftercast_model_last_actual_age_seconds{model="retired"}', values: 900000x10}
      - {series: 'aftercast_model_waiting{model="retired"}', values: 0x10}
    interval: 1m
    alert_rule_test:
      - {alertname: AftercastNoActuals, eval_time: 4m}
      - alertname: AftercastNoActuals
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, model: houses}
            exp_annotations: {summary: "houses has had no actual for a week."}

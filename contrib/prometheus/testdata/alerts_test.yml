rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'fusebox_circuits{job="shop", host="down:443", state="open"}', values: "1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="down:443", reason="circuit_open"}', values: "0+60x20"}
      - {series: 'fusebox_circuits{job="shop", host="idle:443", state="open"}', values: "1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="idle:443", reason="shadow"}', values: "0+60x20"}
      - {series: 'fusebox_circuits{job="shop", host="once:443", state="open"}', values: "1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="once:443", reason="circuit_open"}', values: "0x11 1x8"}
      - {series: 'fusebox_circuits{job="shop", host="burst:443", state="open"}', values: "1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="burst:443", reason="circuit_open"}', values: "0x11 500x8"}
      - {series: 'fusebox_attempts_total{job="shop", host="flaky:443", outcome="success"}', values: "0+80x20"}
      - {series: 'fusebox_attempts_total{job="shop", host="flaky:443", outcome="timeout"}', values: "0+20x20"}
      - {series: 'fusebox_attempts_total{job="shop", host="fine:443", outcome="throttled"}', values: "0+95x20"}
      - {series: 'fusebox_attempts_total{job="shop", host="fine:443", outcome="status"}', values: "0+5x20"}
      - {series: 'fusebox_withheld_retries_total{job="shop", host="flaky:443", reason="budget"}', values: "0+1x20"}
      - {series: 'fusebox_withheld_retries_total{job="shop", host="fine:443", reason="unsafe"}', values: "0+1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="slow:443", reason="overloaded"}', values: "0+1x20"}
      - {series: 'fusebox_open_parts{job="shop", host="part:443"}', values: "1x20"}
      - {series: 'fusebox_rejections_total{job="shop", host="part:443", reason="circuit_open"}', values: "0+60x20"}
      - {series: 'fusebox_circuits{job="shop", host="part:443", route="/idle", state="open"}', values: "1x20"}
      - {series: 'fusebox_open_parts{job="shop", host="once:443"}', values: "1x20"}
    alert_rule_test:
      - eval_time: 15m
        alertname: FuseboxPartOpen
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, host: "part:443"}
            exp_annotations: {summary: "Some calls to part:443 are rejected: a route or a credential fails while the rest works."}
      - {eval_time: 2m, alertname: FuseboxCircuitOpen, exp_alerts: []}
      - eval_time: 4m
        alertname: FuseboxCircuitOpen
        exp_alerts: &down
          - exp_labels: {severity: critical, job: shop, host: "down:443"}
            exp_annotations: {summary: "Calls to down:443 are rejected: its circuit is open."}
      - {eval_time: 14m, alertname: FuseboxCircuitOpen, exp_alerts: *down}
      - {eval_time: 15m, alertname: FuseboxCircuitOpen, exp_alerts: *down}
      - {eval_time: 16m, alertname: FuseboxCircuitOpen, exp_alerts: *down}
      - eval_time: 15m
        alertname: FuseboxHostFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, host: "flaky:443"}
            exp_annotations: {summary: "Over a tenth of the attempts to flaky:443 fail. Retries may be hiding it."}
      - eval_time: 15m
        alertname: FuseboxRetryBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, host: "flaky:443"}
            exp_annotations: {summary: "Failures of flaky:443 reach callers: the retry budget is spent."}
      - eval_time: 15m
        alertname: FuseboxOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, host: "slow:443"}
            exp_annotations: {summary: "Calls to slow:443 are rejected at its configured or inferred limit."}

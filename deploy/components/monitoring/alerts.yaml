# docs/operations.md says what to do about each. Every router reports every
# worker, hence `max` over routers.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: baton
  labels:
    app.kubernetes.io/name: baton
    app.kubernetes.io/instance: baton
spec:
  groups:
    - name: baton
      rules:
        - alert: BatonNoRouter
          expr: absent(baton_router_info)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Baton router is being scraped.
        - alert: BatonNotServing
          expr: max by (namespace) (baton_router_healthy) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No router in {{ $labels.namespace }} has a usable decode worker.
        - alert: BatonRequestsFailing
          expr: >-
            sum by (namespace) (rate(baton_router_requests_total{outcome="failed"}[5m]))
            / sum by (namespace) (rate(baton_router_requests_total[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests fail."
        - alert: BatonOverloaded
          expr: >-
            sum by (namespace) (rate(baton_router_requests_total{outcome=~"overloaded|timed_out"}[5m]))
            / sum by (namespace) (rate(baton_router_requests_total[5m])) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests are refused or time out."
        - alert: BatonSlowFirstToken
          expr: >-
            histogram_quantile(0.95, sum by (namespace, le)
            (rate(baton_router_time_to_first_token_seconds_bucket[5m]))) > 5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The 95th percentile of the time to a first token is {{ $value | humanizeDuration }}.
        - alert: BatonSlowTokens
          expr: >-
            histogram_quantile(0.95, sum by (namespace, le)
            (rate(baton_router_time_between_tokens_seconds_bucket[5m]))) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The 95th percentile of the time between tokens is {{ $value | humanizeDuration }}.
        - alert: BatonCacheFull
          expr: max by (namespace) (vllm:kv_cache_usage_perc{job="baton"} and on (namespace, pod) baton_router_healthy == 1) > 0.95
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Requests hold {{ $value | humanizePercentage }} of the decode workers' cache.
        - alert: BatonWorkerUnusable
          expr: min by (namespace, role, address) (baton_router_worker_usable) == 0
          # Longer than the start-up probe allows for loading.
          for: 35m
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.role }} worker at {{ $labels.address }} is not usable.
        - alert: BatonLinksDown
          expr: max by (namespace, state) (baton_router_links{state=~"broken|refused"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} links between workers are {{ $labels.state }}."
        - alert: BatonPrefillBypassed
          expr: max by (namespace, worker, cause) (rate(baton_worker_local_fallbacks_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.worker }} keeps computing prompts itself, for the cause {{ $labels.cause }}."
        - alert: BatonDamagedPages
          expr: max by (namespace, worker) (increase(baton_worker_checksum_mismatches_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Pages reached {{ $labels.worker }} damaged.
        - alert: BatonNonFiniteLogits
          expr: max by (namespace, worker) (increase(baton_worker_non_finite_logits_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.worker }} computed logits that were not finite."

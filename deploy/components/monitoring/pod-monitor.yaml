# Routers report their workers too, so scraping those would count them twice.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: baton
  labels:
    app.kubernetes.io/name: baton
    app.kubernetes.io/instance: baton
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: baton
      app.kubernetes.io/component: router
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      # In the same-node overlay, every pod has a prefill-0 and a decode-0.
      metricRelabelings:
        - sourceLabels: [pod, worker, address]
          regex: (.+);(.+);127\.0\.0\.1:.*
          targetLabel: worker
          replacement: $1/$2

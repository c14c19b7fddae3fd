# Needs the Prometheus operator's resource types, so no overlay includes it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - pod-monitor.yaml
  - alerts.yaml

configMapGenerator:
  - name: baton-dashboard
    files: [baton.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: baton
        app.kubernetes.io/instance: baton
        # What Grafana's sidecar looks for.
        grafana_dashboard: "1"

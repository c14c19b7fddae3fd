# KV pages travel unauthenticated, so only workers may reach UCX's ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-workers
spec:
  podSelector: &workers
    matchLabels:
      app.kubernetes.io/name: baton
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [prefill, decode]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *workers
      ports:
        - {port: 50052}
        - {port: 50100, endPort: 50999}
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: baton
              app.kubernetes.io/component: router
      ports:
        - {port: 50052}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: 9400}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: baton-router
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: baton
      app.kubernetes.io/component: router
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000}
        - {port: 50051}

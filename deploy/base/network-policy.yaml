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
        - {protocol: TCP, port: 50052}
        - {protocol: TCP, port: 20000, endPort: 20999}
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: baton
              app.kubernetes.io/component: router
      ports:
        - {protocol: TCP, port: 50052}
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {protocol: TCP, port: 9400}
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
        - {protocol: TCP, port: 8000}
        - {protocol: TCP, port: 50051}

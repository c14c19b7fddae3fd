# patches/pod.yaml and patches/worker.yaml complete the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-decode
  labels:
    app.kubernetes.io/component: decode
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: decode
  template:
    metadata:
      labels:
        app.kubernetes.io/component: decode
    spec:
      containers:
        - name: baton
          command: [baton-decode]
---
# Routers follow this name. They ask each worker for its state themselves, and
# must go on seeing one that drains.
apiVersion: v1
kind: Service
metadata:
  name: baton-decode
  labels:
    app.kubernetes.io/component: decode
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: decode
  ports:
    - {name: grpc, port: 50052}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: baton-decode
  labels:
    app.kubernetes.io/component: decode
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: decode

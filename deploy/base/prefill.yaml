# patches/pod.yaml and patches/worker.yaml complete the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-prefill
  labels:
    app.kubernetes.io/component: prefill
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: prefill
  template:
    metadata:
      labels:
        app.kubernetes.io/component: prefill
    spec:
      containers:
        - name: baton
          command: [baton-prefill]
---
# Routers follow this name. They ask each worker for its state themselves, and
# must go on seeing one that drains.
apiVersion: v1
kind: Service
metadata:
  name: baton-prefill
  labels:
    app.kubernetes.io/component: prefill
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: prefill
  ports:
    - {name: grpc, port: 50052}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: baton-prefill
  labels:
    app.kubernetes.io/component: prefill
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: prefill

apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: baton
          resources:
            limits:
              # The name that the cluster's RDMA device plugin was given.
              rdma/rdma_shared_device_a: "1"
          # RDMA locks memory, and a pod cannot ask for a higher limit on that.
          # IPC_LOCK lifts the limit, but a container's capabilities take
          # effect only for root.
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            capabilities: {drop: [ALL], add: [IPC_LOCK]}

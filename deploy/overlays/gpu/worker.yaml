apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: baton
          resources:
            # The disk is for the model, unless that is on a shared volume.
            requests: {cpu: "4", memory: 24Gi, ephemeral-storage: 20Gi}
            limits: {memory: 24Gi, nvidia.com/gpu: "1"}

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
            requests: {cpu: "32", memory: 192Gi}
            limits: {memory: 192Gi, nvidia.com/gpu: "8"}
      volumes:
        - name: shm
          emptyDir: {sizeLimit: 8Gi}

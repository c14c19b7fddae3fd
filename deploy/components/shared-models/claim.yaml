apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: baton-models
  labels:
    app.kubernetes.io/name: baton
    app.kubernetes.io/instance: baton
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-autoscale
  labels: &labels
    app.kubernetes.io/name: baton
    app.kubernetes.io/instance: baton
    app.kubernetes.io/component: autoscale
spec:
  # Two at once would undo each other's work.
  strategy: {type: Recreate}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: baton-operator
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: baton
          # Kustomize replaces this with the routers' image.
          image: baton
          command: [baton, autoscale]
          args: [--kubernetes, --router=baton:50051]
          envFrom:
            - configMapRef: {name: baton-autoscale}
          env:
            - name: BATON_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: baton, key: admin-key}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError

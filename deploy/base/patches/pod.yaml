# What routers and workers share. No Deployment sets `replicas`: it starts at 1,
# and applying again keeps what `baton scale` or the autoscaler chose.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  progressDeadlineSeconds: 3600
  revisionHistoryLimit: 5
  template:
    spec:
      automountServiceAccountToken: false
      # The Service `baton` would set BATON_PORT, which is a worker's --port.
      enableServiceLinks: false
      # --drain-delay and --drain-timeout, with time to exit.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Fetches BATON_MODEL into /models, and links it under its id in
        # /served, where the server then finds it as a folder.
        - name: download
          image: baton
          command: [baton, download]
          envFrom:
            - configMapRef: {name: baton-settings}
          env:
            - {name: HF_HUB_CACHE, value: /models/hub}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: baton-hub, key: token, optional: true}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: served, mountPath: /served}
      containers:
        - name: baton
          image: baton
          workingDir: /served
          envFrom:
            - configMapRef: {name: baton-settings}
          env:
            - name: BATON_ID
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: BATON_WORKER_SECRET
              valueFrom:
                secretKeyRef: {name: baton, key: worker-secret}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: served, mountPath: /served, readOnly: true}
      volumes:
        - name: models
          emptyDir: {}
        - name: served
          emptyDir: {}

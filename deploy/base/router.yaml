# patches/pod.yaml adds what all of Baton's pods have.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-router
  labels:
    app.kubernetes.io/component: router
spec:
  # With a new tokenizer, all new routers turn ready with the first new worker.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        app.kubernetes.io/component: router
    spec:
      serviceAccountName: baton-router
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: router
      initContainers:
        - name: download
          args: [--into=/served, --tokenizer-only]
        - name: init-secret
          image: baton
          command: [baton, init-secret]
          args: [--secret=baton]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Only here: the container that faces clients has no token.
          volumeMounts:
            - name: kubernetes
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      containers:
        - name: baton
          command: [baton-router]
          args:
            - "--host=::"
            - --http-port=8000
            - --grpc-port=50051
            # The kubelet's probes cannot speak TLS, so they have their own port.
            - --probe-port=50053
            # In full: while a role has no pod, a short name would be looked up
            # outside the cluster, and whoever answered would get the secret.
            - --prefill-dns=baton-prefill.$(POD_NAMESPACE).svc.$(CLUSTER_DOMAIN).:50052
            - --decode-dns=baton-decode.$(POD_NAMESPACE).svc.$(CLUSTER_DOMAIN).:50052
            - --drain-delay=15
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: BATON_API_KEY
              valueFrom:
                secretKeyRef: {name: baton, key: api-key}
            - name: BATON_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: baton, key: admin-key}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          # Only readiness depends on the workers: a router that waits for them
          # must not be restarted.
          startupProbe:
            grpc: {port: 50053}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 50053, service: baton.v1.Inference}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 50053}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
      volumes:
        - name: kubernetes
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
---
# For clients.
apiVersion: v1
kind: Service
metadata:
  name: baton
  labels:
    app.kubernetes.io/component: router
spec:
  selector:
    app.kubernetes.io/component: router
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# For `baton` commands, which ask every router, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: baton-routers
  labels:
    app.kubernetes.io/component: router
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: router
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: baton-router
  labels:
    app.kubernetes.io/component: router
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: router

# Where a LeaderWorkerSet names the settings, whose name gets a hash. No kind is
# given, since kustomize goes by the one that an object had at first.
nameReference:
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - path: spec/leaderWorkerTemplate/leaderTemplate/spec/initContainers/envFrom/configMapRef/name
      - path: spec/leaderWorkerTemplate/leaderTemplate/spec/containers/envFrom/configMapRef/name
      - path: spec/leaderWorkerTemplate/workerTemplate/spec/initContainers/envFrom/configMapRef/name
      - path: spec/leaderWorkerTemplate/workerTemplate/spec/containers/envFrom/configMapRef/name

# Where a LeaderWorkerSet names the settings, whose name gets a hash.
nameReference:
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - kind: LeaderWorkerSet
        path: spec/leaderWorkerTemplate/leaderTemplate/spec/initContainers/envFrom/configMapRef/name
      - kind: LeaderWorkerSet
        path: spec/leaderWorkerTemplate/leaderTemplate/spec/containers/envFrom/configMapRef/name
      - kind: LeaderWorkerSet
        path: spec/leaderWorkerTemplate/workerTemplate/spec/initContainers/envFrom/configMapRef/name
      - kind: LeaderWorkerSet
        path: spec/leaderWorkerTemplate/workerTemplate/spec/containers/envFrom/configMapRef/name

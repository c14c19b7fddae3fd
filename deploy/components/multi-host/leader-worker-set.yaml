# The controller sets the LWS_ variables.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --group-hosts=$(LWS_GROUP_SIZE)}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --group-index=$(LWS_WORKER_INDEX)}
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --group-leader=$(LWS_LEADER_ADDRESS).svc.$(CLUSTER_DOMAIN).

- {op: replace, path: /apiVersion, value: leaderworkerset.x-k8s.io/v1}
- {op: replace, path: /kind, value: LeaderWorkerSet}
- {op: remove, path: /spec/selector}
- {op: remove, path: /spec/strategy}
- {op: remove, path: /spec/minReadySeconds}
- {op: remove, path: /spec/progressDeadlineSeconds}
- {op: remove, path: /spec/revisionHistoryLimit}
- op: add
  path: /spec/rolloutStrategy
  value:
    type: RollingUpdate
    rollingUpdateConfiguration: {maxSurge: 1, maxUnavailable: 0}
- op: add
  path: /spec/leaderWorkerTemplate
  value: {size: 2, restartPolicy: RecreateGroupOnPodRestart}
- {op: copy, from: /spec/template, path: /spec/leaderWorkerTemplate/leaderTemplate}

# The other pods serve nothing, and exit when their group ends.
- {op: remove, path: /spec/template/spec/containers/0/ports}
- {op: remove, path: /spec/template/spec/containers/0/startupProbe}
- {op: remove, path: /spec/template/spec/containers/0/readinessProbe}
- {op: remove, path: /spec/template/spec/containers/0/livenessProbe}
- {op: move, from: /spec/template, path: /spec/leaderWorkerTemplate/workerTemplate}

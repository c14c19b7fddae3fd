# Makes each worker a group of two pods with eight GPUs each. It turns the
# workers' Deployments into LeaderWorkerSets, so list it after other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configurations:
  - references.yaml

patches:
  - path: worker.yaml
    target: {kind: Deployment, name: baton-(prefill|decode)}
  - path: leader-worker-set.yaml
    target: {kind: Deployment, name: baton-(prefill|decode)}
    options: {allowKindChange: true}
  # Only leaders speak to routers. LeaderWorkerSet keeps a Service that has its
  # name, so this one also gives each leader its address.
  - patch: |
      - op: add
        path: /spec/selector/leaderworkerset.sigs.k8s.io~1worker-index
        value: "0"
    target: {kind: Service, name: baton-(prefill|decode)}
  # Between workers, NCCL picks ports of its own.
  - patch: |
      - {op: test, path: /spec/ingress/0/ports/1/port, value: 20000}
      - {op: remove, path: /spec/ingress/0/ports}
    target: {kind: NetworkPolicy, name: baton-workers}
  - patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
      - op: add
        path: /rules/-
        value: {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets/scale], verbs: [get, patch]}
      # For `baton drain --replace`.
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods], verbs: [delete]}
    target: {kind: Role, name: baton-operator}

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      # The group's size times each pod's GPUs.
      - BATON_TP=16

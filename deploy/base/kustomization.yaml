# What every overlay shares. docs/operations.md is the runbook.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

labels:
  - pairs:
      app.kubernetes.io/name: baton
      app.kubernetes.io/instance: baton
    includeSelectors: true

resources:
  - namespace.yaml
  - router-account.yaml
  - operator.yaml
  - router.yaml
  - prefill.yaml
  - decode.yaml
  - network-policy.yaml

patches:
  - path: patches/pod.yaml
    target: {kind: Deployment}
  - path: patches/worker.yaml
    target: {kind: Deployment, name: baton-(prefill|decode)}

# Any flag of the three programs, as a variable. The name gets a hash of the
# values, so a change rolls the pods.
configMapGenerator:
  - name: baton-settings
    literals:
      - BATON_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
      - CLUSTER_DOMAIN=cluster.local
      - BATON_LOG_FORMAT=json
      # Raise terminationGracePeriodSeconds with it.
      - BATON_DRAIN_TIMEOUT=120

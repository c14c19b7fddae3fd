# Sizes prefill and decode to the load. See docs/autoscaling.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - autoscale.yaml

# Any flag of `baton autoscale`, as a variable.
configMapGenerator:
  - name: baton-autoscale
    options:
      labels:
        app.kubernetes.io/name: baton
        app.kubernetes.io/instance: baton
    literals:
      - BATON_TTFT=5
      - BATON_ITL=0.05
      - BATON_GPUS=8

replacements:
  - source:
      kind: Deployment
      name: baton-router
      fieldPath: spec.template.spec.containers.[name=baton].image
    targets:
      - select: {kind: Deployment, name: baton-autoscale}
        fieldPaths: ["spec.template.spec.containers.[name=baton].image"]

# Keeps models on one volume that all pods share, so each is downloaded once. It
# needs a storage class that offers ReadWriteMany.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - claim.yaml

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            volumes:
              - name: models
                emptyDir: null
                persistentVolumeClaim: {claimName: baton-models}
    target: {kind: Deployment, name: baton-(router|prefill|decode)}

# All that the plugin may do. Apply it in the sandboxes' namespace, and bind it to whoever runs sbx.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbx
rules:
  # Only this namespace, whose UID tells one cluster from another.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # For services that have an image, and for sealing a readonly sandbox.
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [patch]
  # For services that have an image: their output, and their variables while they start.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  # For a closed network or an allowlist.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list, delete]

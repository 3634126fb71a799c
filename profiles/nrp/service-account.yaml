# What the controller may do in your namespace: manage Jobs, and read why they wait or fail.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: timetrial
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: timetrial
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: timetrial
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: timetrial}
subjects:
  - {kind: ServiceAccount, name: timetrial}

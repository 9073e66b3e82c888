apiVersion: v1
kind: ServiceAccount
metadata:
  name: spareplan
  namespace: spareplan
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spareplan
rules:
  # Taints and labels for spares.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Lifting the gate, detaching and deleting a failed node's pod, and deleting a borrower that holds a claim.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  # Suspending and resuming. The dashboard gets a Job to show its run, or to evict a node from it.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spareplan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spareplan}
subjects:
  - {kind: ServiceAccount, name: spareplan, namespace: spareplan}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spareplan
  namespace: spareplan
rules:
  # A record of each run, and of the moves under way.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [spareplan], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spareplan
  namespace: spareplan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spareplan}
subjects:
  - {kind: ServiceAccount, name: spareplan, namespace: spareplan}

# The shared volume for the clone, the data and the results. The NRP forbids installing packages on it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: timetrial
spec:
  storageClassName: rook-cephfs
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi

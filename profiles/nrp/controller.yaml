# This Job, the controller, runs Snakemake inside the cluster, so your own machine can go offline.
# It ends when the study does. Fill in the variables with envsubst, as docs/guides/the-paper.md shows.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: timetrial-controller-
spec:
  backoffLimit: 0
  # If the controller's pod is evicted, a new pod continues the study.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels:
        app.kubernetes.io/name: timetrial-controller
    spec:
      serviceAccountName: timetrial
      restartPolicy: Never
      nodeSelector:
        kubernetes.io/arch: amd64
      containers:
        - name: snakemake
          image: ${IMAGE}
          workingDir: /workspace
          env:
            - {name: PYTHONPATH, value: /workspace/timetrial/workflow}
          command: [bash, -ec]
          args:
            - |
              test -d timetrial || git clone ${REPOSITORY} timetrial
              cd timetrial
              git pull --ff-only
              exec ${COMMAND}
          resources:
            # The NRP lets a pod idle only if it has at most one CPU and 2 GB.
            requests: {cpu: "${CPUS}", memory: "${MEMORY}"}
            limits: {cpu: "${CPUS}", memory: "${MEMORY}"}
          volumeMounts:
            - {name: work, mountPath: /workspace}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: timetrial}

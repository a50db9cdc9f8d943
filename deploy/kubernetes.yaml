# It needs your image, and a key:
#   kubectl create secret generic voxcpm2-talker --from-literal=api-key=KEY
apiVersion: apps/v1
kind: Deployment
metadata:
  name: voxcpm2-talker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}  # so that a rollout needs no spare GPU
  selector:
    matchLabels: {app: voxcpm2-talker}
  template:
    metadata:
      labels: {app: voxcpm2-talker}
    spec:
      terminationGracePeriodSeconds: 60  # the sleep, the drain, and 25 s to exit
      enableServiceLinks: false  # they would set variables named VOXCPM2_TALKER_...
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: talker
          image: voxcpm2-talker
          args: [openbmb/VoxCPM2, --drain-seconds, "30"]
          env:
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: voxcpm2-talker, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          startupProbe:  # the first start downloads the weights
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 240
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          lifecycle:
            preStop:  # until the Service has stopped sending new calls
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: voxcpm2-talker}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voxcpm2-talker
spec:
  accessModes: [ReadWriteMany]  # the pods share one store of voices
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: voxcpm2-talker
spec:
  selector: {app: voxcpm2-talker}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: voxcpm2-talker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: voxcpm2-talker}

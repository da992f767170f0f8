{{- /* A Job, so that a finished run gives back its GPU. */}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "greenroom.learnerJob" . }}
  labels:
    {{- include "greenroom.labels" . | nindent 4 }}
    app.kubernetes.io/component: learner
spec: {{- include "greenroom.learnerJobSpec" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "greenroom.name" . }}-learner
  labels: {{- include "greenroom.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "greenroom.labels" . | nindent 4 }}
    app.kubernetes.io/component: learner
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: data, port: 50052, targetPort: data}
    - {name: metrics, port: 9464, targetPort: metrics}

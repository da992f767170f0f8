{{- /* A Job, so that a finished run gives back its GPU. A Job cannot change, so each new spec gets a new name. */}}
{{- $spec := include "greenroom.learnerJobSpec" . }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "greenroom.name" . }}-learner-{{ sha256sum $spec | trunc 8 }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
spec: {{- $spec | nindent 2 }}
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

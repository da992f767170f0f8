{{- $name := include "greenroom.name" . }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-actors" $name) }}
{{- $replicas := dig "spec" "replicas" .Values.actors.replicas $live }}
{{- /* A new learner needs back the actors that were stopped when the last one ended. */}}
{{- if and (not $replicas) (not (lookup "batch/v1" "Job" .Release.Namespace (include "greenroom.learnerJob" .))) }}
{{- $replicas = .Values.actors.replicas }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-actors
  labels: {{- include "greenroom.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{- include "greenroom.labels" . | nindent 6 }}
      app.kubernetes.io/component: actor
  template:
    metadata:
      labels:
        {{- include "greenroom.labels" . | nindent 8 }}
        app.kubernetes.io/component: actor
      annotations:
        checksum/code: {{ toJson .Values.files | sha256sum }}
    spec:
      {{- include "greenroom.pod" (dict "top" . "role" .Values.actors) | nindent 6 }}
      containers:
        - name: actor
          image: {{ include "greenroom.image" . | quote }}
          args: [actor, "--learner={{ $name }}-learner:50051", --processes={{ .Values.actors.processes }}]
          resources: {{ toJson .Values.actors.resources }}
          {{- include "greenroom.container" (dict "top" . "cache" "/tmp/.cache") | nindent 10 }}
      volumes: {{- include "greenroom.volumes" (dict "top" . "file" "actor.json") | nindent 8 }}

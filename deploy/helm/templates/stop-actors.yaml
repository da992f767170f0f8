{{- if .Values.actors.stopWithLearner }}
{{- $name := printf "%s-stop-actors" (include "greenroom.name" .) }}
{{- $actors := printf "%s-actors" (include "greenroom.name" .) }}
{{- $learner := include "greenroom.learnerJob" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: [{{ $learner }}], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ $actors }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
{{- $spec := include "greenroom.stopJobSpec" (dict "top" . "account" $name "learner" $learner "actors" $actors) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ sha256sum $spec | trunc 8 }}
  labels:
    {{- include "greenroom.labels" . | nindent 4 }}
    app.kubernetes.io/component: stop-actors
spec: {{- $spec | nindent 2 }}
{{- end }}

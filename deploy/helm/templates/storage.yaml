apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "greenroom.name" . }}-code
  labels: {{- include "greenroom.labels" . | nindent 4 }}
data: {{ toJson .Values.files }}
{{- if not .Values.volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "greenroom.name" . }}-runs
  labels: {{- include "greenroom.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.volume.size }}}
{{- end }}

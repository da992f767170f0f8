{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "greenroom.name" . }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "greenroom.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}, {port: data}]
      from:
        - podSelector:
            matchLabels: {{- include "greenroom.labels" . | nindent 14 }}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}

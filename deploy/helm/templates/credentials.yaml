{{- if not .Values.credentials.existingSecret }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "greenroom.secret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "greenroom.secret" . }}
  labels: {{- include "greenroom.labels" . | nindent 4 }}
{{- if $live }}
data: {{ toJson $live.data }}
{{- else }}
{{- $tls := genSelfSignedCert "greenroom-learner" nil (list "greenroom-learner") 3650 }}
{{- $common := dict "greenroom_credentials" 1 "certificate" $tls.Cert }}
{{- $actor := merge (dict "role" "actor" "token" (randAlphaNum 43)) $common }}
{{- $reader := merge (dict "role" "reader" "token" (randAlphaNum 43)) $common }}
{{- $learner := merge (dict "role" "learner" "private_key" $tls.Key "reader_token" $reader.token) $actor }}
data:
  learner.json: {{ toJson $learner | b64enc }}
  actor.json: {{ toJson $actor | b64enc }}
  reader.json: {{ toJson $reader | b64enc }}
{{- end }}
{{- end }}

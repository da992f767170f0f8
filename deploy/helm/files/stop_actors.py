"""Scale the actors' Deployment to 0 once the learner's Job has completed or given up.

Kubernetes restarts a Deployment's containers whatever their exit status, so the actors cannot end by themselves.
"""

import json
import os
import ssl
import sys
import time
import urllib.request
from pathlib import Path

POLL_SECONDS = 5
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def call(path: str, patch: object = None) -> dict:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    server = f"https://{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    request = urllib.request.Request(server + path)
    request.add_header("Authorization", f"Bearer {(ACCOUNT / 'token').read_text().strip()}")  # which is rotated
    if patch is not None:
        request.method = "PATCH"
        request.data = json.dumps(patch).encode()
        request.add_header("Content-Type", "application/merge-patch+json")
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=30) as answer:
        return json.load(answer)


def main(namespace: str, job: str, deployment: str) -> None:
    while True:
        try:
            conditions = call(f"/apis/batch/v1/namespaces/{namespace}/jobs/{job}")["status"].get("conditions", [])
            if any(x["type"] in ("Complete", "Failed") and x["status"] == "True" for x in conditions):
                call(f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}/scale", {"spec": {"replicas": 0}})
                print(f"{job} has ended, so {deployment} is scaled to 0.")
                return
        except OSError as error:
            print(f"Trying again: {error}", flush=True)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A stand-in for KServe's controller in Standard mode, for a predictor with its own container.

It makes the Deployment and the Service under KServe's names and labels, honours the stop
annotation, and reports the Deployment's conditions. It has no webhook, autoscaler or ingress,
and rejects Knative mode as KServe does on a cluster without Knative.
"""

import threading
from contextlib import contextmanager

_NOT_OF_THE_POD = ("minReplicas", "maxReplicas", "annotations", "deploymentStrategy", "autoScaling")
_MERGE = {"Content-Type": "application/merge-patch+json"}


@contextmanager
def controller(kubernetes):
    stop = threading.Event()

    def loop():
        while not stop.wait(0.5):
            for service in kubernetes.find("inferenceservices"):
                if not service["metadata"].get("deletionTimestamp"):
                    _reconcile(kubernetes, service)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _reconcile(kubernetes, service):
    http, metadata = kubernetes.http, service["metadata"]
    name = f"{metadata['name']}-predictor"
    if metadata["annotations"]["serving.kserve.io/deploymentMode"] == "Knative":
        about = {key: metadata[key] for key in ("name", "namespace", "uid")}
        event = {"type": "Warning", "reason": "ServerlessModeRejected", "involvedObject": about}
        http.post(kubernetes.path("events"), json={"metadata": {"name": metadata["uid"]}, **event})
        return
    if metadata["annotations"].get("serving.kserve.io/stop") == "true":
        for kind in ("deployments", "services"):
            kubernetes.delete(kind, name)
        ready = {"status": "False", "reason": "Stopped"}
    elif (found := http.get(kubernetes.path("deployments", name))).is_success:
        ready = _readiness(found.json()["status"].get("conditions", []))
    else:
        made = [http.post(kubernetes.path(kind), json=body) for kind, body in _owned(service, name)]
        if not (refused := [each for each in made if each.is_error and each.status_code != 409]):
            return
        message = refused[0].json()["message"]
        ready = {"status": "False", "reason": "ReconcileFailed", "message": message}
    conditions = [{"type": kind, **ready} for kind in ("PredictorReady", "Ready")]
    if service.get("status", {}).get("conditions") != conditions:
        path = kubernetes.path("inferenceservices", f"{metadata['name']}/status")
        http.patch(path, json={"status": {"conditions": conditions}}, headers=_MERGE)


def _readiness(conditions):
    by_type = {condition["type"]: condition for condition in conditions}
    if failure := by_type.get("ReplicaFailure"):
        return {"status": "False", "reason": failure["reason"], "message": failure["message"]}
    available = by_type.get("Available", {"status": "False"})
    return {key: available[key] for key in ("status", "reason", "message") if key in available}


def _owned(service, name):
    own, predictor = service["metadata"], service["spec"]["predictor"]
    selector = {"app": f"isvc.{name}"}
    labels = {"serving.kserve.io/inferenceservice": own["name"], "component": "predictor"}
    labels = own.get("labels", {}) | labels | selector
    owner = {key: service[key] for key in ("apiVersion", "kind")} | {
        "name": own["name"],
        "uid": own["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    pod = {key: value for key, value in predictor.items() if key not in _NOT_OF_THE_POD}
    deployment = {
        "replicas": predictor["minReplicas"],
        "strategy": predictor["deploymentStrategy"],
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    ports = [{"port": 80, "targetPort": pod["containers"][0]["ports"][0]["containerPort"]}]
    yield "services", {"metadata": metadata, "spec": {"selector": selector, "ports": ports}}
    yield "deployments", {"metadata": metadata, "spec": deployment}

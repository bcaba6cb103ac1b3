"""Who may connect to whom under NetworkPolicies, for a test cluster that does not enforce them."""

from dataclasses import dataclass, field

from tests.support.cluster import NAMESPACE


@dataclass
class Pod:
    labels: dict
    namespace: str = NAMESPACE
    namespace_labels: dict = field(default_factory=dict)

    @classmethod
    def of(cls, found):
        return cls(found["metadata"]["labels"])


def admitted(policies, target, callers):
    """The names of the callers that may connect to the target. Policies add up."""
    own = [
        each["spec"] for each in policies if _selects(each["spec"]["podSelector"], target.labels)
    ]
    rules = [rule for spec in own for rule in spec["ingress"]]
    assert all(rule.keys() == {"from"} for rule in rules), "ports are not looked at"
    peers = [peer for rule in rules for peer in rule["from"]]
    return {
        name for name, pod in callers.items() if not own or any(_is(peer, pod) for peer in peers)
    }


def _is(peer, pod):
    assert "ipBlock" not in peer
    name = "kubernetes.io/metadata.name"
    namespaces = peer.get("namespaceSelector", {"matchLabels": {name: NAMESPACE}})
    in_namespace = _selects(namespaces, {name: pod.namespace, **pod.namespace_labels})
    return in_namespace and _selects(peer.get("podSelector", {}), pod.labels)


def _selects(selector, labels):
    def holds(key, operator, values=()):
        is_in = labels.get(key) in values
        return {"In": is_in, "NotIn": not is_in, "Exists": key in labels}[operator]

    expressions = (holds(**each) for each in selector.get("matchExpressions", ()))
    return selector.get("matchLabels", {}).items() <= labels.items() and all(expressions)

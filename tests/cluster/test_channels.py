"""A channel behind the cluster's gateway, and `improve` with its pairs and models in S3."""

import statistics

import pytest

from audition import Client
from audition.storage.s3 import S3Store
from tests.cluster.test_training import restore_settings
from tests.support.app_users import OPENINGS, Users
from tests.support.cluster import NAMESPACE
from tests.support.installation import BUCKET
from tests.support.models import save, tiny

pytestmark = [pytest.mark.cluster, pytest.mark.long]


def test_improve_trains_in_a_job_and_deploys_a_developers_model_with_the_result(
    installation, tmp_path
):
    restore_settings(installation)
    installation.cli("config", "set", "kubernetes.gpu_budget=2")
    url = f"http://audition-gateway.{NAMESPACE}.svc.cluster.local:8000"
    developer, admin, app = (
        Client(url, installation.registry.keys.create(f"the {role}", role).key)
        for role in ("developer", "admin", "app")
    )
    installation.hub.publish("channel/model", save(tiny(seed=8), tmp_path / "model"))
    settings = {"quantization": "none", "max_output_tokens": 3, "top_k": 4, "stopping_words": []}
    champion = admin.wait(developer.deploy("channel/model", follow_ups=False, **settings))
    admin.set_channel("app", champion, keep_chats=True)
    lengths = (len(app.channel_chat("app", said).model_output.strip()) for said in OPENINGS * 2)
    usual = statistics.median(lengths)
    Users(app, likes=lambda text: len(text) > usual).chat("app", 1000)

    training = {"base_model": "channel/model", "optimizer.learning_rate": 0.005, "max_steps": 150}
    result = admin.improve("app", training, follow_ups=False)
    assert result.submission_id, result
    challenger = admin.wait(result)
    assert (challenger.status, challenger.reward_commit) == ("deployed", "v1"), challenger.error
    admin.set_channel("app", challenger, keep_chats=True)
    admin.teardown(champion)  # The next training job needs its GPU.

    # From the challenger's own reward model, and with nothing new to learn.
    again = admin.improve("app", {"max_steps": 1}, follow_ups=False)
    assert (again.error, again.submission_id) == (None, None), again
    assert again.accuracy_before == result.accuracy_after
    store = S3Store(installation.minio.client(), BUCKET)
    assert store.sizes("artifacts/finetunes/pairs") == {}
    admin.delete_channel("app")
    admin.teardown(challenger)
    store.delete("artifacts/finetunes")
    restore_settings(installation)

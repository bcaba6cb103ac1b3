import re

from hypothesis import given
from hypothesis import strategies as st

from audition.base import naming
from audition.submission.location import display_name


def test_reproduces_the_predecessors_id_and_service_name():
    submission_id = naming.submission_id("KoboldAI/LLaMA2-13B-Tiefighter", 11)
    assert submission_id == "koboldai-llama2-13b-ti_20758_v11"
    assert naming.dns_label(submission_id) == "koboldai-llama2-13b-ti-20758-v11"


def test_a_name_that_just_fits_is_not_hashed():
    assert naming.submission_id("Owner/My_Model.v2", 3) == "owner-my-model-v2_v3"
    assert naming.submission_id("a" * 29, 1) == "a" * 29 + "_v1"
    assert re.fullmatch(r"a+_\d+_v10", naming.submission_id("a" * 29, 10))


@given(st.text(max_size=200), st.integers(1, 10**6))
def test_any_name_gives_a_short_plain_id_and_a_dns_label(name, version):
    submission_id = naming.submission_id(display_name(f"/models/{name}"), version)
    assert len(submission_id) <= 32
    assert re.fullmatch(rf"[a-z0-9][a-z0-9-]*(_\d+)?_v{version}", submission_id)
    assert re.fullmatch(r"[a-z][a-z0-9-]*[0-9]", naming.dns_label(submission_id))


NAMESPACES = st.from_regex(r"[a-z0-9]([-a-z0-9]{0,40}[a-z0-9])?", fullmatch=True)
REPOS = st.text(max_size=200).map(lambda name: display_name(f"/models/{name}")) | st.from_regex(
    r"[\w.-]{1,40}/[\w.-]{1,96}", fullmatch=True
)


@given(REPOS, NAMESPACES | st.just("n" * naming.MAX_NAMESPACE_LENGTH))
def test_any_repo_and_namespace_give_names_that_kserve_takes(repo, namespace):
    for purpose in ("chat", "profiler"):
        name = naming.service_name(repo, "0a1b2c3d" * 8, purpose, namespace)
        assert re.fullmatch(r"[a-z][-a-z0-9]*-0a1b2c3d", name)
        assert len(f"{name}-predictor-{namespace}") <= 63

import pytest
from playwright.sync_api import expect

from audition.submission import Submission
from tests.support.browser import NEEDS_CHROMIUM, page_at
from tests.support.stack import eventually

pytestmark = [*NEEDS_CHROMIUM, pytest.mark.usefixtures("leaves_nothing")]


@pytest.fixture
def page(stack):
    with page_at(stack.url) as page:
        page.goto("/v2/")
        page.locator("input[type=password]").fill(stack.client.up().prefect_password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Deployments").first).to_be_visible(timeout=60_000)
        yield page


def test_a_deploy_from_the_run_form_reaches_deployed_and_shows_its_reports(stack, publish, page):
    publish("form/model")
    form = f"/v2/deployments/deployment/{stack.api.deployment('deploy')['id']}/run"
    page.goto(form)
    expect(page.get_by_text("Candidates to sample and rank per reply.")).to_be_visible(
        timeout=60_000
    )
    page.get_by_role("textbox", name="Model Repo").fill("https://huggingface.co/form/model")
    page.get_by_role("tab", name="int", exact=True).last.click()  # Best Of.
    page.get_by_role("spinbutton").last.fill("2")
    # The form hands its fields on after a short delay.
    page.wait_for_timeout(3000)
    # A server that has just started answers 503 while its database is busy, and the form does not
    # try again by itself.
    for _ in range(5):
        with page.expect_response("**/create_flow_run", timeout=90_000) as created:
            page.get_by_role("button", name="Submit").click()
        if created.value.status != 503:
            break
    assert created.value.ok, f"{created.value.status} {created.value.text()}"

    eventually(lambda: [r for r in stack.client.list() if r.model_repo == "form/model"])
    record = stack.client.wait("form-model_v1")
    assert record.status == "deployed"
    # The fields that were left alone mean their defaults.
    assert record.submission == Submission(
        model_repo="form/model",
        formatter="tokenizer",
        reward_formatter="pygmalion",
        generation_params={"best_of": 2, "stopping_words": []},
    ).fitted(None)
    assert len(stack.client.chat(record, "Hello").candidates) == 2

    page.goto(form)
    page.get_by_role("tab", name="Field").first.click(timeout=60_000)  # Formatter.
    expect(page.get_by_role("tab", name="Preset")).to_be_visible()

    page.goto(f"/v2/runs/flow-run/{record.flow_run_id}?tab=Artifacts")
    for key in ("form-model-v1-stages", "form-model-v1-stress"):
        expect(page.get_by_text(key).first).to_be_visible(timeout=60_000)

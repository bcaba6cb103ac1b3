"""Submitting a model in the browser."""

import pytest
from playwright.sync_api import expect
from transformers import AutoTokenizer

from tests.support.browser import NEEDS_CHROMIUM
from tests.support.checks import run_checks_on
from tests.support.models import save, tiny
from tests.web.pages.looking import look_at, press, sign_in

pytestmark = NEEDS_CHROMIUM

PASTED = r"""submission_id: pages-model_v7
developer_uid: another
formatter: {'bot_template': '<{bot_name}> {message}\n', 'prompt_template': ''}
generation_params: {'temperature': 0.5, 'stopping_words': ['\n', 'User:']}
model_repo: pages/model
status: torndown
"""


@pytest.fixture(scope="module")
def folder(hub, tmp_path_factory):
    folder = save(tiny(), tmp_path_factory.mktemp("pages"))
    hub.publish("pages/model", folder)
    return folder


@pytest.fixture
def form(site, hub, folder, page):
    run_checks_on(site, hub)
    sign_in(page, site, "dev-1")
    expect(page.get_by_role("heading", level=1)).to_have_text("My models")
    page.get_by_role("link", name="Submit a model").click()
    page.wait_for_url("**/submit")
    return page


def deploys(site):
    return [name for flow, name, _ in site.prefect.runs.values() if flow == "deploy"]


def test_a_repos_name_is_enough_and_the_verdict_comes_first(site, folder, form):
    repo, deploy = form.get_by_label("Hugging Face repo"), form.get_by_role("button", name="Deploy")
    repo.fill("pages/absent")
    press(form, "Check")
    expect(form.get_by_role("status")).to_contain_text("cannot be deployed")
    expect(deploy).to_be_hidden()
    look_at(form, "submit-refused")

    repo.fill("pages/model")
    repo.press("Enter")
    expect(form.get_by_role("status")).to_contain_text("It can be deployed")
    form.get_by_text("Change the sample chat").click()
    form.get_by_label("Scenario").fill("")
    form.get_by_label("Persona", exact=False).last.fill("A pirate.")
    form.get_by_label("Messages").fill("Ahoy")
    system = "A pirate.\n\nYou are talking to Traveller. Your name is Mara."
    turns = [{"role": "system", "content": system}, {"role": "user", "content": "Ahoy"}]
    prompt = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        turns, tokenize=False, add_generation_prompt=True
    )
    expect(form.locator("#prompts pre")).to_have_js_property("textContent", prompt)
    look_at(form, "submit-checked")
    assert (deploys(site), site.registry.records.counts()) == ([], {})

    form.get_by_text("Sampling", exact=True).click()
    form.get_by_label("temperature", exact=True).fill("warm")
    expect(deploy).to_be_hidden()
    expect(form.locator("#prompts")).to_contain_text("generation_params.temperature")
    form.get_by_label("temperature", exact=True).fill("0.7")
    form.reload()
    press(form, "Check")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    form.route("**/models/submit", lose_the_answer, times=1)
    deploy.click()
    press(form, "Try again")
    expect(form).to_have_url(f"{site.url}/submissions/pages-model_v1")
    assert deploys(site) == ["pages-model_v1"]
    assert site.registry.records.get("pages-model_v1").changed_settings == {"temperature": 0.7}


def test_a_pasted_file_is_deployed_and_then_changed_and_swept(site, form):
    form.get_by_text("Paste a submission file").click()
    form.get_by_label("YAML, JSON").fill(PASTED)
    press(form, "Fill in the form")
    expect(form.locator("#read-notes")).to_contain_text("read-only")
    expect(form.locator("#prompts pre")).to_contain_text("<Mara> Come in")
    form.get_by_label("response_template").first.fill("<{bot_name}>")
    expect(form.locator("#prompts pre")).to_contain_text("lived here? <Mara>")
    press(form, "Check")
    expect(form.get_by_role("button", name="Deploy")).to_be_visible()
    look_at(form, "submit-pasted")
    form.get_by_text("Name, revision").click()
    form.get_by_label("Score and profile").uncheck()
    press(form, "Deploy")

    form.get_by_role("link", name="Change or sweep").click()
    expect(form.get_by_role("button", name="Deploy")).to_be_visible()
    form.get_by_text("Sweep:").click()
    form.get_by_label("top_k values").fill("5, 10")
    press(form, "Check")
    press(form, "Deploy 2 variants")
    expect(form.locator("#compared li")).to_contain_text(["top_k=5", "top_k=10"])
    first, _, third = map(site.registry.submissions.submitted, deploys(site))
    assert (first.formatter.prompt_template, first.generation_params.stopping_words) == (
        "",
        ["\n", "User:"],
    )
    assert {record.wants_follow_ups for record in site.registry.records.find()} == {False}
    varied = first.generation_params.model_copy(update={"top_k": 10})
    assert third == first.model_copy(update={"generation_params": varied})

"""The leaderboard and the lists, in a small arena and a crowded one."""

from playwright.sync_api import expect

from audition.arena.imports import import_file
from audition.records import Status
from audition.registry.tables import status_changes, submissions
from tests.support.browser import NEEDS_CHROMIUM
from tests.web.pages.looking import MARKUP, look_at, press, sign_in

pytestmark = NEEDS_CHROMIUM


def import_votes(site, folder, battles):
    (file := folder / "votes.csv").write_text("model_a,model_b,winner\n" + "\n".join(battles))
    import_file(site.registry, file)


def test_the_leaderboard_draws_intervals_and_head_to_head(site, page, tmp_path):
    best = site.deploy("best", model_name=MARKUP)
    site.deploy("new")
    battles = [f"{best},middling,model_a"] * 6 + [f"{best},middling,tie"] * 4
    battles += ["middling,poor,model_a"] * 9 + ["middling,poor,model_b"] * 3
    import_votes(site, tmp_path, battles)
    sign_in(page, site, "Ada", "voter")
    page.get_by_role("link", name="Leaderboard").click()
    expect(page.locator(".standings tbody bdi")).to_have_text(
        [MARKUP, "middling", "poor", "o-new_v1"]
    )
    expect(page.locator(".interval circle")).to_have_count(3)
    cells = ["", "80% of 10", "–", "20% of 10", "", "75% of 12", "–", "25% of 12", ""]  # noqa: RUF001
    expect(page.locator(".meetings td")).to_have_text(cells)
    look_at(page, "leaderboard")

    page.get_by_role("link", name="Style-controlled").click()
    page.get_by_label("Search models").fill("POOR, middl")
    press(page, "Search")
    expect(page.locator("td.rank")).to_have_text(["2", "3"])
    expect(page.locator("[aria-current=true]")).to_have_text("Style-controlled")
    expect(page.locator(".meetings td")).to_have_text(["", "75% of 12", "25% of 12", ""])


def test_two_thousand_submissions_are_listed_a_page_at_a_time(site, page, tmp_path):
    site.deploy("m")
    ids = {number: f"o-m_v{number}" for number in range(2, 2001)}
    with site.registry.database.writing() as connection:
        first = connection.execute(submissions.select()).one()._asdict()
        stopped = {"status": Status.INACTIVE, "endpoint": None}
        copies = [first | stopped | {"id": name, "version": n} for n, name in ids.items()]
        connection.execute(submissions.insert(), copies)
        change = {"status": Status.INACTIVE, "timestamp": first["created_at"], "actor": "op"}
        changes = [change | {"submission_id": name, "reason": "retired"} for name in ids.values()]
        connection.execute(status_changes.insert(), changes)
    winners = ("model_a", "model_b", "tie")
    import_votes(site, tmp_path, [f"o-m_v1,{name},{winners[n % 3]}" for n, name in ids.items()])

    sign_in(page, site, "op", "admin")
    for link, rows in (("Leaderboard", ".standings tbody tr"), ("Models", "#compared li")):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator(rows)).to_have_count(50)
        page.get_by_role("link", name="Last").click()
        expect(page.locator(".pager")).to_contain_text("1,951 to 2,000 of 2,000")
        look_at(page, f"crowded-{link.lower()}")
        page.get_by_label("Search models").fill("v1234")
        press(page, "Search")
        expect(page.locator(rows)).to_contain_text(["o-m_v1234"])
        expect(page.locator(rows)).to_have_count(1)
    page.goto("/operator/retirement")
    expect(page.locator(".pager")).to_contain_text("1 to 15 of 2,000")

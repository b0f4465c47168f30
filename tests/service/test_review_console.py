"""The Review page in Chromium."""

from playwright.sync_api import expect

from fraudgate_stream.operations.reviews import ReviewQueue
from testbed.operator import served_api
from testbed.reviews import REVIEW_LARGE

MARKUP = "<img src=x onerror=alert(1)><b>bold"


def test_a_reviewer_clears_the_queue_from_the_keyboard(deployment, page):
    deployment.publish(default=0.5, rules=REVIEW_LARGE)
    deployment.start("screen")
    amounts = {"first": 900, MARKUP: 700, "contested": 500, "last": 300}
    payments = [{"id": id, "amount": amount, "score": 0.2} for id, amount in amounts.items()]
    deployment.send("transactions", payments)
    deployment.read("decisions", len(payments))
    queue = ReviewQueue(deployment.settings)

    def press(key, then_shown=None):
        expect(page.locator("main button:disabled")).to_have_count(0)
        page.keyboard.press(key)
        if then_shown:
            expect(page.get_by_role("heading", name=then_shown, exact=True)).to_be_visible()

    with served_api(deployment) as api:
        made = api.post("/api/tokens", json={"name": "day-shift", "role": "reviewer"}).json()
        page.goto(f"{api.base_url}/#token={made['token']}")
        link = page.get_by_role("navigation").get_by_role("link", name="Review")
        press(link.get_attribute("aria-keyshortcuts"), "Review")
        expect(page.get_by_text("4 cases, 2,400.00 at stake")).to_be_visible()

        press("n", "first")
        expect(page.get_by_text("large: amount >= 100")).to_be_visible()
        press("s", MARKUP)
        page.keyboard.type(f"msad 1 {MARKUP}\n")  # in the note, these keys are only text
        press("d", "contested")
        expect(page.locator("main img, main b")).to_have_count(0)

        queue.answer("contested", "day-shift", "decline")  # as from another tab
        press("a")
        expect(page.get_by_role("alert")).to_contain_text("was declined by day-shift")
        press("n", "last")
        press("a")
        expect(page.get_by_text("No case is free, except any that you skipped")).to_be_visible()
        press("n", "first")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        press("a")
        expect(page.get_by_text("The queue is empty")).to_be_visible()

        page.get_by_role("navigation").get_by_role("link", name="Decisions").click()
        expect(page.get_by_role("row", name="last")).to_contain_text("approved in review")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("dt:text-is('Review') + dd")).to_contain_text(f": sad 1 {MARKUP}")
        expect(page.get_by_text("declined in review")).to_be_visible()

    verdicts = sorted((each["id"], each["action"]) for each in deployment.read("verdicts"))
    assert verdicts == [
        (MARKUP, "block"),
        ("contested", "block"),
        ("first", "allow"),
        ("last", "allow"),
    ]

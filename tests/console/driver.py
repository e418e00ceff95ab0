"""The console as a user works it: by the names that a screen reader would give its parts."""

from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
HOSTILE = "=1+<img src=x onerror=\"document.title='run'\">"


def shortlisting(matches, length, **fields):
    """An edit that gives a search's reply so many matches, in a shortlist of this length."""

    def edit(reply):
        for n, match in enumerate(reply["matches"]):
            match.update(match=n < matches, confidence=0.9 if n < matches else 0.1)
        whole = {"shortlist_needed": length, "shortlist_status": "complete", "advice": []}
        reply.update(whole | {"shortlist": length} | fields)

    return edit


class Console:
    def __init__(self, page, picture):
        self.page, self.picture = page, picture
        self.main = page.locator("main > :visible")
        self.alert = page.get_by_role("alert")
        self.verdict = page.locator("#verdict")
        self.matches = page.locator("#matches > li")
        self.pictures = self.main.get_by_role("list", name="Pictures").get_by_role("img")
        self.candidates = page.locator("#candidates > li")
        self.dialog = page.locator("dialog")
        self.warnings = []  # The browser's own dialogs, each of which was accepted.

    def sign_in(self, site, role, **terms):
        self.page.goto(f"{site.url}/#key={site.key(role, **terms)}")
        expect(self.button("Sign out")).to_be_visible()

    def go(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.main.get_by_label(label, exact=True)

    def fill(self, **values):
        for label, value in values.items():
            self.field(label).fill(value)

    def toggle(self, fold):
        self.main.locator("summary", has_text=fold).click()

    def choose(self, *files):
        self.main.locator("input[type=file]").set_input_files(files)

    def add_picture(self, file=None):
        before = self.pictures.count()
        self.choose(file or self.picture)
        expect(self.pictures).to_have_count(before + 1)

    def prepare(self, purpose="lost child"):
        self.add_picture()
        self.fill(Purpose=purpose)

    def search(self, button="Search"):
        self.button(button).click()
        expect(self.verdict.get_by_role("heading")).to_be_focused()

    def only_on(self, day):
        """Tests share a gallery, and keep their own records apart by giving them a day."""
        self.toggle("Filters")
        self.fill(From=f"{day}T00:00", Until=f"{day}T23:59")

    def decide(self, verb, text):
        self.matches.filter(has_text=text).get_by_role("button", name=verb).click()

    def fail_once(self, route):
        self.page.route(f"**/v1/{route}", lambda request: request.abort(), times=1)

    def edit_replies(self, route, change):
        """The service answers, and `change` edits each reply on its way."""

        def edited(request):
            change(reply := request.fetch().json())
            request.fulfill(json=reply)

        self.page.route(f"**/v1/{route}", edited)

    def hold(self, route):
        """Leaves requests unanswered, and gives the list in which they wait."""
        held = []
        self.page.route(f"**/v1/{route}*", lambda request: held.append(request))
        return held

    def wait_for(self, held, count):
        while len(held) < count:
            self.page.wait_for_timeout(20)

    def download(self, button):
        with self.page.expect_download() as saved:
            self.button(button).click()
        return saved.value.path().read_text("utf-8-sig")

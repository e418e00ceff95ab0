// Which pages a key may open, and moving between them.

import { reportPage } from "./case/report.js";
import { searchPage } from "./case/search.js";
import { auditPage } from "./pages/audit.js";
import { budgetPage } from "./pages/budget.js";
import { camerasPage } from "./pages/cameras.js";
import { erasurePage } from "./pages/erasure.js";
import { flowsPage } from "./pages/flows.js";
import { requestsPage } from "./pages/requests.js";
import { signIn } from "./pages/sign-in.js";
import { signOut, storedKey, storeKey, takeKeyFromAddress } from "./service/session.js";
import { CAMERA_ROLES, hasRole } from "./service/site.js";
import { $, bdi, button, fill, html } from "./widgets/dom.js";
import { mayDiscard } from "./widgets/unsaved.js";

// `build(site)` runs once, and gives the page's `element` and perhaps a `show` for each visit.
const PAGES = [
  { hash: "#search", title: "Search", roles: ["search"], build: searchPage },
  { hash: "#report", title: "Report", roles: ["search"], build: reportPage },
  { hash: "#flows", title: "Flows", roles: ["aggregate"], build: flowsPage },
  { hash: "#audit", title: "Audit log", roles: ["audit", "officer"], build: auditPage },
  { hash: "#requests", title: "Subject requests", roles: ["officer"], build: requestsPage },
  { hash: "#erasure", title: "Erasure", roles: ["officer"], build: erasurePage },
  { hash: "#cameras", title: "Cameras", roles: CAMERA_ROLES, build: camerasPage },
  { hash: "#budget", title: "Budget", build: budgetPage },
];

function openPages(site) {
  const pages = PAGES.filter(({ roles }) => !roles || hasRole(site, roles)).map((page) => ({
    ...page,
    ...page.build(site),
    link: html("a", { href: page.hash }, page.title),
  }));
  const show = () => {
    const current = pages.find((page) => page.hash === location.hash) ?? pages[0];
    for (const page of pages) {
      page.element.hidden = page !== current;
      page.link.ariaCurrent = page === current ? "page" : null;
    }
    document.title = `${current.title} · CityGuard`;
    current.show?.();
    $("h1", current.element).focus({ preventScroll: true });
    scrollTo(0, 0);
  };
  fill(
    $("nav"),
    pages.map((page) => page.link),
  ).hidden = false;
  fill(
    $("main"),
    pages.map((page) => page.element),
  );
  fill($("#session"), html("span", { id: "who" }, bdi(site.name), ` (${site.role})`), button("Sign out", leave));
  addEventListener("hashchange", show);
  show();
}

async function leave() {
  if (await mayDiscard("Sign out and discard your work?", "Sign out")) signOut();
}

async function switchKey({ oldURL }) {
  const key = takeKeyFromAddress(oldURL);
  if (key === null || key === storedKey()) return;
  if (await mayDiscard("Sign in with another key and discard your work?", "Sign in")) signOut({ nextKey: key });
}

// The second click of a double click would undo the first, or hit what has moved under the pointer.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeats]), .button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("hashchange", switchKey);
addEventListener("click", ignoreSecondClick, { capture: true });
// Back can bring a whole page out of the browser's cache after its key has gone.
addEventListener("pageshow", ({ persisted }) => persisted && !storedKey() && signOut());
// The browser would leave the page, and so the case, to show a file that misses its target.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
const givenKey = takeKeyFromAddress(location.pathname);
if (givenKey !== null) storeKey(givenKey);
signIn($("main")).then(openPages);

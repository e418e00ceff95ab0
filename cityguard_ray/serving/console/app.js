// Signing in, and moving between the pages.

import { call, session } from "./api.js";
import { showAudit } from "./audit.js";
import { showBudget } from "./budget.js";
import { $, complain, on } from "./dom.js";
import { showFlows } from "./flows.js";
import { showSearch } from "./search.js";

const pages = { search: showSearch, flows: showFlows, audit: showAudit, budget: showBudget };
const links = [...document.querySelectorAll("nav a")];

function reveal(name) {
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== `${name}-page`;
  $("nav").hidden = $("#session").hidden = name === "sign-in";
  $(name === "sign-in" ? "[name=key]" : `#${name}-page h2`).focus();
}

async function route() {
  // `cityguard demo --keep-running` passes its key in the fragment, which is sent to no server.
  if (location.hash.startsWith("#key=")) {
    [session.key, session.site] = [location.hash.slice("#key=".length), null];
    history.replaceState(null, "", location.pathname);
  }
  if (!session.key) return reveal("sign-in");
  const { name, role } = (session.site ??= await call("site"));
  $("#who").textContent = `${name} (${role})`;
  for (const link of links) link.hidden = role !== "admin" && (link.dataset.role ?? role) !== role;
  const open = links.filter((link) => !link.hidden);
  const current = open.find((link) => link.hash === location.hash) ?? open[0];
  for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  reveal(current.hash.slice(1));
  await pages[current.hash.slice(1)]();
}

function navigate() {
  complain("");
  route().catch((error) => complain(error.message));
}

// Reloading leaves no picture or result behind for the next person.
function signOut() {
  session.key = null;
  location.reload();
}

on($("#sign-in-page form"), "submit", async ({ target }) => {
  session.key = target.elements.key.value.trim();
  target.reset();
  await route();
});
$("#sign-out").addEventListener("click", signOut);
addEventListener("refused", () => (session.site ? signOut() : reveal("sign-in")));
addEventListener("hashchange", navigate);
for (const note of document.querySelectorAll(".zone")) {
  note.textContent = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
}
navigate();

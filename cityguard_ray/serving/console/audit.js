import { call, request } from "./api.js";
import { $, html, on, table, when } from "./dom.js";

const EXPORT_PAGE = 1000;
let entries = [];

export async function showAudit() {
  entries = [];
  await showOlder();
}

async function showOlder() {
  const reply = await call(`audit?limit=50&before=${entries.at(-1)?.id ?? Number.MAX_SAFE_INTEGER}`);
  entries.push(...reply.entries);
  const rows = entries.map((e) => [String(e.id), when(e.time), e.actor, e.action, e.purpose, details(e)]);
  $("#audit-table").replaceChildren(table(["Entry", "When", "Who", "What", "Why", "Details"], rows));
  $("#older").hidden = reply.next === null;
}

const details = (entry) =>
  Object.entries(JSON.parse(entry.detail))
    .map(([name, value]) => `${name}: ${typeof value === "object" ? JSON.stringify(value) : value}`)
    .join(", ");

// The service writes the CSV, since it knows how to keep formulas as text. Ids have no gaps.
async function download() {
  const parts = ["\ufeff"];
  for (let after = 0; after < entries[0].id; after += EXPORT_PAGE) {
    const text = await (await request(`audit?format=csv&limit=${EXPORT_PAGE}&after=${after}`)).text();
    parts.push(after ? text.slice(text.indexOf("\n") + 1) : text);
  }
  html("a", { href: URL.createObjectURL(new Blob(parts, { type: "text/csv" })), download: "audit.csv" }).click();
}

on($("#older"), "click", showOlder);
on($("#download"), "click", download);

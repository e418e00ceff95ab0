import { call, session } from "./api.js";
import { drawMap, drawTimeline } from "./charts.js";
import { $, amount, html, instant, on, when } from "./dom.js";

const page = $("#search-page");
const form = $("form", page);
const picker = form.elements.image;
let matches = [];

export function showSearch() {
  const names = session.site.cameras.map((place) => place.camera);
  if (!$("#camera-names").children.length) {
    $("#camera-names").append(...names.map((value) => html("option", { value })));
    const box = (value) => html("label", {}, html("input", { type: "checkbox", name: "cameras", value }), " ", value);
    $("#camera-choices").append(...names.map(box));
    $("#camera-choices").hidden = !names.length;
  }
  draw();
}

function preview() {
  for (const image of $("#previews").children) URL.revokeObjectURL(image.src);
  const images = [...picker.files].slice(0, 6).map((file) => html("img", { src: URL.createObjectURL(file), alt: file.name }));
  $("#previews").replaceChildren(...images);
}

function take(event, files) {
  if (page.hidden || !files.length) return;
  event.preventDefault();
  picker.files = files;
  preview();
}

function body() {
  const data = new FormData();
  for (const [name, value] of new FormData(form)) {
    // A file's name often says who is in the picture, so it is not sent.
    if (name === "image") data.append(name, value, "crop");
    else if (value) data.append(name, ["time", "since", "until"].includes(name) ? instant(value) : value);
  }
  return data;
}

function verdict(reply) {
  const passing = matches.filter((match) => match.match).length;
  const tracks = `${amount(reply.searched)} tracks`;
  const risk = reply.false_alarm_rate?.toLocaleString([], { style: "percent", maximumSignificantDigits: 2 });
  const count = passing === matches.length && passing < reply.searched ? `At least ${passing}` : passing;
  let text = `${count} of ${tracks} matched. Somebody who is absent gets a match in ${risk} of such searches, so check each one in the video.`;
  if (!passing) text = `No match among ${tracks}. These are only the nearest.`;
  if (reply.threshold === null) text = "These are the nearest tracks.";
  if (!matches.length) text = "No track meets the filters, or the gallery is empty.";
  const partial = reply.partial ? ["Part of the gallery did not answer, so matches may be missing. Search again."] : [];
  return [...partial, text, ...reply.warnings].join(" ");
}

function item(match) {
  const name = match.link ? html("a", { href: match.link, target: "_blank", rel: "noreferrer" }, match.track) : match.track;
  const place = [match.camera, match.time && when(match.time)].filter(Boolean).join(" · ");
  const judged = { true: "match", false: "no match", null: "similarity" }[match.match];
  // Rounded down, so that 50% is always a match and nothing is ever certain.
  const number = match.match === null ? match.similarity.toFixed(2) : `${Math.min(Math.floor(100 * match.confidence), 99)}%`;
  return html(
    "li",
    { class: match.match ? "passes" : "", "data-rank": match.rank, ...(match.link ? {} : { tabindex: 0 }) },
    html("span", { class: "rank" }, String(match.rank)),
    html("span", {}, html("b", {}, name), html("small", {}, place)),
    html("span", { class: "score" }, number, html("small", {}, judged)),
  );
}

function draw() {
  if (page.hidden || !matches.length) return;
  drawMap($("#map"), session.site.cameras, { matches });
  drawTimeline($("#timeline"), matches);
}

function light(event) {
  const rank = event.target.closest("[data-rank]")?.dataset.rank;
  for (const each of page.querySelectorAll("[data-rank]")) each.classList.toggle("lit", each.dataset.rank === rank);
}

on(form, "submit", async () => {
  // Earlier matches must not stand beside a new picture whose search fails.
  $("#results").hidden = $("#verdict").hidden = true;
  const reply = await call("search", body());
  matches = reply.matches.map((match, n) => ({ ...match, rank: n + 1 }));
  Object.assign($("#verdict"), { textContent: verdict(reply), hidden: false }).classList.toggle("bad", reply.partial || reply.warnings.length > 0);
  $("#matches").replaceChildren(...matches.map(item));
  $("#results").hidden = !matches.length;
  draw();
  $("#verdict").focus();
});
picker.addEventListener("change", preview);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => take(event, event.dataTransfer.files));
addEventListener("paste", (event) => take(event, event.clipboardData.files));
addEventListener("resize", draw);
for (const type of ["pointerover", "focusin"]) page.addEventListener(type, light);

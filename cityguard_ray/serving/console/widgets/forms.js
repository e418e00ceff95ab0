// Labelled fields, and forms that say what is wrong beside the field, even a folded one.

import { $, fill, html, uniqueId } from "./dom.js";

export const input = (name, attributes = {}) => html("input", { name, ...attributes });

export const timeInput = (name, attributes = {}) =>
  input(name, { type: "datetime-local", step: 1, min: "1970-01-02T00:00", max: "9999-01-01T00:00", ...attributes });

export const purposeInput = (attributes = {}) =>
  input("purpose", {
    required: true,
    maxlength: 1000,
    "data-missing": "State a purpose. It goes in the audit log.",
    ...attributes,
  });

/** `choices` are pairs of a value and its text. */
export const select = (name, choices, chosen = null) =>
  html(
    "select",
    { name },
    choices.map(([value, text]) => html("option", { value, selected: value === chosen }, text)),
  );

export function field(label, control, help = null) {
  const [id, helpId, faultId] = [uniqueId(), uniqueId(), uniqueId()];
  Object.assign(control, { id }).setAttribute("aria-describedby", help ? `${faultId} ${helpId}` : faultId);
  return html(
    "div",
    { class: "field" },
    html("label", { for: id }, label),
    control,
    html("p", { class: "fault", id: faultId }),
    help && html("p", { class: "hint", id: helpId }, help),
  );
}

export const fold = (title, ...content) => html("details", { class: "fold" }, html("summary", {}, title), content);

export const submitButton = (label) => html("button", { class: "primary" }, label);

/**
 * Calls `submit` once every field is valid. `check` gives the faults that the fields' own
 * attributes cannot express, as pairs of a control and a message.
 */
export function form({ submit, check = () => [], ...attributes }, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    const own = [...element.elements]
      .filter((each) => each.matches(".field > :invalid"))
      .map((each) => [each, faultOf(each)]);
    if (!showFaults(element, own.length ? own : check().filter(Boolean))) submit();
  };
  const clear = () => showFaults(element, []);
  // With autocomplete, Back would refill the fields with an earlier case's values.
  const element = html(
    "form",
    { novalidate: true, autocomplete: "off", onsubmit, oninput: clear, onreset: clear, ...attributes },
    content,
  );
  return element;
}

/** Checks one field outside its form's submission, and shows its fault. */
export const isValid = (control) =>
  !showFaults(control.form, control.validity.valid ? [] : [[control, faultOf(control)]]);

/** The fault, if any, of a period that does not start before it ends. */
export const periodFault = (since, until) =>
  since.value && until.value && since.valueAsNumber >= until.valueAsNumber && [until, "Until must be later than From."];

/** Replaces the API's field names in a message of the service by the form's labels. */
export function inFormWords(message, within) {
  const label = (name) => [...(within?.elements ?? [])].find((each) => each.name === name)?.labels[0]?.textContent;
  const fieldName =
    /`([a-z_]+)(?:[= ][^`]*)?`|(?<=^|\. )([a-z_]+)(?=:| is | has | holds | must )|\b([a-z]+(?:_[a-z]+)+|(?<= )k(?= ))\b/g;
  return message.replace(fieldName, (whole, ...names) => {
    const text = label(names.slice(0, 3).find(Boolean));
    return text ? `“${text}”` : whole.replaceAll("`", "");
  });
}

/** Marks the faults, moves the focus to the first, and says whether there was one. */
function showFaults(element, faults) {
  for (const control of element.querySelectorAll("[aria-invalid]")) mark(control, null);
  for (const [control, message] of faults) {
    mark(control, message);
    control.closest("details")?.setAttribute("open", "");
  }
  faults[0]?.[0].focus();
  return faults.length > 0;
}

function mark(control, message) {
  control.ariaInvalid = message && "true";
  fill($(".fault", control.closest(".field")), message);
}

function faultOf({ validity, type, min, max, dataset }) {
  if (type === "datetime-local")
    return validity.valueMissing && !validity.badInput
      ? "Give a date and a time."
      : "Complete the date and the time, or clear them.";
  if (type !== "number") return dataset.missing ?? "Fill this in.";
  return `Give a ${validity.stepMismatch ? "whole " : ""}number ${max ? `from ${min} to ${max}` : `of at least ${min}`}.`;
}

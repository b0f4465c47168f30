// The small parts that every page is made of.

import { session } from "../api.js";
import { h } from "../dom.js";

/** A message of the service as a sentence, with its `commands` set as code. */
export function prose(message) {
  const sentence = message.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return sentence.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

export const badge = (text, tone = "") => h(`span.badge.${tone}`, text);
export const notice = (tone, content, ...actions) =>
  h(`.notice.${tone}`, h("div", content), actions.length > 0 && h(".row", actions));
export const empty = (title, hint) => h(".empty", h("strong", title), hint && prose(hint));
export const link = (page, query, text) =>
  h("a", { href: `#/${page}?${new URLSearchParams(query)}`, "data-key": text }, text);

export function failure(error, ...actions) {
  return h("div", { role: "alert" }, notice("bad", prose(error.message), ...actions));
}

export function card({ title, hint, tools }, ...body) {
  const heading = h("div", h("h2", title), hint && h("small", hint));
  return h("section.card", h("header", heading, tools && h(".row", tools)), body);
}

export const figure = (label, value, note, tone = "") =>
  h(".figure", h("small", label), h("strong", value), note && h(`span.${tone}`, note));

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value != null);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Each column is `[heading, cellOf(row), class]`. */
export function table(rows, columns, variant = "") {
  const head = columns.map(([heading, , kind = ""]) => h(`th.${kind}`, heading));
  const cells = (row) => columns.map(([, cellOf, kind = ""]) => h(`td.${kind}`, cellOf(row)));
  const body = rows.map((row) => h("tr", cells(row)));
  return h(`.scroll.${variant}`, h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const field = (label, attributes) => h("label", h("span", label), h("input", attributes));
export const textArea = (label, attributes, text) =>
  h("label", h("span", label), h("textarea", { spellcheck: "false", ...attributes }, text));

export function choice(label, name, options) {
  const listed = options.map(([value, text]) => h("option", { value }, text));
  return h("label", h("span", label), h("select", { name, "aria-label": label }, listed));
}

export const button = (text, onclick, variant = "") =>
  h(`button.${variant}`, { type: "button", onclick, "data-key": text }, text);

/** A viewer sees such a button, and why it is off. */
export function forOperators(element) {
  if (!session.isOperator) Object.assign(element, { disabled: true, title: "For operators only" });
  return element;
}

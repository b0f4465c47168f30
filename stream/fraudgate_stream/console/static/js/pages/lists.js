// The lists that rules name: their values, their history, and the ways to change them.

import { call, get, post } from "../api.js";
import { form, h } from "../dom.js";
import { count, exactly, moment } from "../format.js";
import { live } from "../live.js";
import {
  badge,
  button,
  card,
  choice,
  empty,
  field,
  link,
  notice,
  table,
  textArea,
} from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";

const MOST_UPLOAD_BYTES = 4 * 2 ** 20;
const EXPIRIES = [
  ["", "Never"],
  ["1h", "In 1 hour"],
  ["1d", "In 1 day"],
  ["7d", "In 7 days"],
  ["30d", "In 30 days"],
  ["90d", "In 90 days"],
];
const pathOf = (name, ...rest) => ["lists", encodeURIComponent(name.trim()), ...rest].join("/");

export function lists(query) {
  const name = query.get("name");
  return name ? oneList(name, query.get("value")) : live(() => get("lists"), listing);
}

function listing(rows) {
  const size = (row) => `${row.counted ? "" : "up to "}${count(row.size)}`;
  const rules = (row) =>
    row.rules.length ? link("rules", {}, row.rules.join(", ")) : h("small", "No rule names it");
  const columns = [
    ["List", (row) => h("strong", link("lists", { name: row.name }, row.name)), "text"],
    ["Size", (row) => `${size(row)} ${row.size === 1 ? "value" : "values"}`],
    ["Rules", rules, "text"],
    ["Changed", ({ last_change }) => [moment(last_change.at), unfinished(last_change)]],
    ["By", (row) => row.last_change.author],
  ];
  return card(
    {
      title: "All lists",
      hint: ["A rule names one as in ", h("code", "customer.id IN @vip")],
      tools: [
        button("Import a file…", () => importFile()),
        button("New list…", () => addValues(), "primary"),
      ],
    },
    rows.length
      ? table(rows, columns, "folding")
      : empty("No lists yet", "a list holds cards, customers or devices to block or to spare."),
  );
}

const unfinished = (change) => !change.finished && [" ", badge("unfinished", "warn")];

function counts(change) {
  const kinds = ["added", "renewed", "removed"].filter((kind) => change[kind]);
  const text = kinds.map((kind) => `${count(change[kind])} ${kind}`).join(", ") || "nothing new";
  return change.expires_at ? `${text}, until ${moment(change.expires_at)}` : text;
}

function oneList(name, value) {
  const lookUp = (fields) =>
    (location.hash = `#/lists?${new URLSearchParams({ name, value: fields.value.trim() })}`);
  const search = form(
    ".row.fields",
    lookUp,
    field("Value", { name: "value", type: "search", value }),
    h("button", "Look up"),
  );
  const tools = [
    link("lists", {}, "All lists"),
    button("Delete…", () => deleteList(name)),
    button("Import a file…", () => importFile(name)),
    button("Add values…", () => addValues(name), "primary"),
  ];
  const loadHistory = () => get(pathOf(name, "history"));
  // A long list is slow to read, so it is read again only after a change.
  let known = {};
  async function loadValues() {
    const history = JSON.stringify(await loadHistory());
    if (history !== known.history)
      known = { history, contents: await get(pathOf(name), value ? { value } : {}) };
    return known.contents;
  }
  const values = live(loadValues, (contents) => valuesView(contents, value));
  return [
    card({ title: name, tools }, h(".stack", search, values)),
    card({ title: "History" }, live(loadHistory, historyView)),
  ];
}

function valuesView({ name, matches, values }, wanted) {
  if (!values.length) return empty(wanted ? "That value is not on the list" : "The list is empty");
  const columns = [
    ["Value", (row) => row.value, "text.mono"],
    ["Expires", (row) => (row.expires_at ? moment(row.expires_at) : "never")],
    ["", (row) => button("Remove…", () => removeValue(name, row.value), "small"), "number"],
  ];
  return [
    table(values, columns, "tall"),
    matches > values.length && h("small", `The first ${values.length} of ${count(matches)}.`),
  ];
}

const historyView = (changes) =>
  table(
    changes,
    [
      ["Time", (change) => h("span", { title: exactly(change.at) }, moment(change.at))],
      ["Author", (change) => change.author],
      ["Change", (change) => [badge(change.action), unfinished(change)]],
      ["Values", counts],
      ["Reason", (change) => change.reason || null, "text"],
    ],
    "folding",
  );

const reasonField = () => field("Reason (optional)", { name: "reason", maxlength: 900 });
const outcome = (change) => notice("good", `List ${change.list}: ${counts(change)}.`);
const nameAndExpiry = (value) =>
  h(
    ".row",
    field("List", { name: "name", value, required: true, readonly: Boolean(value) }),
    choice("Expires", "expires", EXPIRIES),
  );

function addValues(list) {
  const fields = [
    nameAndExpiry(list),
    textArea("Values, one on each line", { name: "values", rows: 6, required: true }),
    reasonField(),
  ];
  confirm(list ? `Add to ${list}` : "New list", fields, "Add", ({ name, values, ...rest }) => {
    const lines = values.split("\n").filter((line) => line.trim());
    return post(pathOf(name, "add"), { ...rest, values: lines }).then(outcome);
  });
}

function importFile(list) {
  const modes = [
    ["false", "Add the file's values"],
    ["true", "Replace the list with them"],
    ["confirmed", "Replace it, even with far fewer"],
  ];
  const fields = [
    nameAndExpiry(list),
    field("File", { name: "file", type: "file", required: true }),
    h(
      ".columns.controls",
      field("Column", { name: "column", placeholder: "none: one value a line" }),
      choice("How", "replace", modes),
    ),
    reasonField(),
  ];
  confirm("Import a file", fields, "Import", async ({ name, file, replace, ...rest }) => {
    if (file.size > MOST_UPLOAD_BYTES)
      throw new Error("the file has over 4 MB; zip it, or use `fraudgate lists import`");
    const how = { replace: replace !== "false", confirmed: replace === "confirmed" };
    const query = new URLSearchParams({ ...rest, ...how, file: file.name });
    return outcome(await post(`${pathOf(name, "import")}?${query}`, file));
  });
}

function removeValue(name, value) {
  confirm(`Remove from ${name}`, [h("pre", value), reasonField()], "Remove", ({ reason }) =>
    post(pathOf(name, "remove"), { values: [value], reason }).then(outcome),
  );
}

function deleteList(name) {
  const question = h("p", "Its values cannot be brought back. Its history stays.");
  confirm(`Delete ${name}`, [question, reasonField()], "Delete", async (fields) => {
    await call("DELETE", `${pathOf(name)}?${new URLSearchParams(fields)}`);
    location.hash = "#/lists";
  });
}

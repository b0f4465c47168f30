// The rules, with what each has gained or lost, and whether blocks are enforced.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { count, moment, plural, score } from "../format.js";
import { live, pulse } from "../live.js";
import { badge, button, card, empty, notice, prose, table } from "../parts/basics.js";
import { review } from "../parts/review.js";
import { FEW_LABELS, likeliest, range, toneOf } from "../parts/rule-effect.js";
import { writeRule } from "../parts/rule-form.js";

const TONES = { allow: "good", block: "bad", review: "accent" };
const rank = ({ shadow, action }) => 4 * shadow + [...Object.keys(TONES), null].indexOf(action);

export function rules() {
  // Changing a rule must not wait for the archive, whose figures join once they are there.
  const listing = h("div");
  let inForce, figures;
  const draw = () => inForce && show(listing, rulesCard(inForce, figures));
  async function loadRules() {
    const { rules } = await get("policy");
    return Object.entries(rules).map(([name, rule]) => ({
      ...rule,
      name,
      expired: rule.expires_at != null && Date.parse(rule.expires_at) <= Date.now(),
    }));
  }
  function drawRules(answer) {
    inForce = answer;
    draw();
  }
  function drawFigures(answer) {
    figures = answer;
    draw();
    return answer?.notes.map((note) => notice("warn", prose(note)));
  }
  const loadFigures = () =>
    get("rules").catch((error) => (error.kind === "NoPolicy" ? null : Promise.reject(error)));
  return [
    live(async () => (await pulse()).status.policy?.mode ?? null, modeCard, 2),
    live(loadRules, drawRules, 5),
    listing,
    live(loadFigures, drawFigures, 30),
  ];
}

function modeCard(mode) {
  if (!mode) return null;
  const enforced = mode === "enforcing";
  const verb = enforced ? "Make advisory" : "Enforce";
  const change = () => review(verb, { kind: "enforce", enforced: !enforced });
  const meaning = enforced
    ? "Decisions tell the payment system to act on blocks."
    : "Decisions say that blocks are only advice, so flagged payments go through.";
  return notice(
    enforced ? "" : "warn",
    [h("strong", enforced ? "Enforcing. " : "Advisory. "), meaning],
    button(`${verb}…`, change),
  );
}

function rulesCard(rules, figures) {
  const records = new Map(figures?.rules.map((record) => [record.name, record]));
  const rows = rules
    .map((rule) => ({ ...records.get(rule.name), ...rule }))
    .sort((a, b) => a.expired - b.expired || rank(a) - rank(b) || a.name.localeCompare(b.name));
  const columns = [
    ["Rule", describe, "text"],
    ["Holds", ends],
    ["Hits", hits, "number"],
    ["Estimate", gain, "number"],
    ["", buttons],
  ];
  const isUnsure = ({ effect }) => effect?.changed > 0 && !effect.has_evidence;
  const period = figures && `Hits and gains are of the last ${figures.days} days.`;
  return card(
    {
      title: "All rules",
      hint: "Allow comes before block, block before review, and all before the thresholds",
      tools: button("New rule…", () => writeRule(), "primary"),
    },
    rows.length
      ? [
          table(rows, columns, "folding"),
          h("small", period, rows.some(isUnsure) && ` * ${FEW_LABELS}`),
        ]
      : empty("No rules yet", "a rule allows, blocks or reviews the payments that match it."),
  );
}

const describe = (rule) =>
  h(
    ".stack.lines",
    h(
      ".row",
      h("strong", rule.name),
      badge(rule.action ?? `block from ${score(rule.threshold)}`, TONES[rule.action] ?? "warn"),
      rule.shadow && badge("in shadow"),
    ),
    h("pre", rule.when),
    h("small", [rule.author, rule.reason].filter(Boolean).join(": ")),
  );

function ends({ expired, expires_at }) {
  if (expired) return badge("expired", "warn");
  return expires_at ? `until ${moment(expires_at)}` : h("span.muted", "until removed");
}

const twoLines = (first, second) => [h("p", first), second && h("small", second)];
const hits = (row) =>
  row.hits != null &&
  twoLines(plural(row.hits, "hit"), row.last_hit && `last ${moment(row.last_hit)}`);

function gain({ effect }) {
  if (!effect) return null;
  const mark = effect.changed > 0 && !effect.has_evidence ? "*" : "";
  const value = h(`strong.toned.${toneOf(effect.gain)}`, `gain ${likeliest(effect.gain)}${mark}`);
  const changed = `${count(effect.changed)} changed`;
  return twoLines(value, [range(effect.gain), changed].filter(Boolean).join(" · "));
}

function buttons(rule) {
  const { name, expired, expires_at } = rule;
  const edit = () => writeRule({ ...rule, expires: expired ? null : expires_at }, false);
  const remove = () => review(`Remove the rule ${name}`, { kind: "remove_rule", name });
  return h(".row.actions", button("Edit…", edit, "small"), button("Remove…", remove, "small"));
}

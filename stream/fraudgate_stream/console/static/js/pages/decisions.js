// The latest decisions, and the explanation of any one.

import { get } from "../api.js";
import { form, h } from "../dom.js";
import { amount, clock, exactly, score } from "../format.js";
import { live } from "../live.js";
import { badge, card, empty, facts, field, figure, link, notice, table } from "../parts/basics.js";
import { caseState, outcome, profilesCard, scoreOf } from "../parts/payment.js";

export function decisions(query) {
  const id = query.get("id");
  const search = form(
    ".card.row.fields",
    (fields) => (location.hash = `#/decisions?${new URLSearchParams({ id: fields.id.trim() })}`),
    field("Transaction id", { name: "id", type: "search", value: id, required: true }),
    h("button.primary", "Explain"),
  );
  return [search, id ? live(() => get("explain", { id }), explanation, 30) : latest()];
}

function latest() {
  let rows;
  const columns = [
    ["Decided", (d) => clock(d.decided_at)],
    ["Transaction", (d) => link("decisions", { id: d.id }, d.id), "text"],
    ["Segment", (d) => d.segment, "text"],
    ["Amount", (d) => amount(d.amount), "number"],
    ["Score", scoreOf, "number"],
    ["Threshold", (d) => score(d.threshold), "number"],
    ["Rule", (d) => d.rule],
    ["Policy", (d) => `v${d.policy_version}`, "number"],
    ["Decision", outcome, "number"],
  ];
  const isHeld = () => rows && element.querySelector("tbody:is(:hover, :focus-within)");
  const load = async () => (rows = isHeld() ? rows : await get("decisions"));
  const draw = () =>
    card(
      { title: "Latest decisions", hint: "The list holds still while you point at it" },
      rows.length
        ? table(rows, columns)
        : empty("No decisions yet", "they appear as soon as a screener makes them."),
    );
  const element = live(load, draw, 2);
  return element;
}

function explanation({ id, decisions, labels, profiles, notes, case: found }) {
  const isReused = decisions[0].payment > 1;
  const title = ({ payment }) => (isReused ? `${id}, payment ${payment}` : id);
  const isRepeat = (index) => decisions[index].payment === decisions[index - 1]?.payment;
  const reviewed = decisions.find((decision) => decision.action === "review");
  const known = `What was known before ${decisions.length > 1 ? "the first" : "this"} decision`;
  const labelColumns = [
    ["Label", (label) => (label.is_fraud ? badge("fraud", "bad") : badge("good", "good"))],
    ["Known since", (label) => exactly(label.label_time)],
    ["Source", (label) => label.source, "text"],
    ["Final", (label) => (label.final ? "yes" : "no")],
    ...(isReused ? [["Payment", (label) => label.payment ?? "unknown"]] : []),
  ];
  return [
    notes.map((note) => notice("", note)),
    decisions.map((decision, index) =>
      decisionCard(
        title(decision),
        decision,
        isRepeat(index),
        decision === reviewed ? found : null,
      ),
    ),
    profiles && profilesCard(profiles, known),
    card(
      { title: "Labels", hint: labels.length > 1 && "A payment's first label here counts" },
      labels.length
        ? table(labels, labelColumns)
        : empty("No label yet", "fraud reports take days, and most good payments never get one."),
    ),
  ];
}

function decisionCard(title, decision, isRepeat, found) {
  const { policy, segment } = decision;
  return card(
    {
      title,
      hint: isRepeat && "Decided again after a redelivery. The first decision counts.",
      tools: outcome({ ...decision, verdict: found?.verdict }),
    },
    h(
      ".stack",
      h(
        ".columns.figures",
        figure("Score", scoreOf(decision)),
        figure("Threshold", score(decision.threshold)),
        figure("Amount", amount(decision.amount)),
      ),
      facts({
        Review: found && caseState(found),
        "Rules in shadow": decision.shadow_rules?.replaceAll(",", ", "),
        Segment: segment && link("thresholds", { segment }, segment),
        [decision.rule ? "Decided by" : "Threshold from"]: policy?.rule ?? decision.rule,
        Policy: [
          `version ${decision.policy_version}`,
          policy && `, by ${policy.author}: ${policy.reason}`,
        ],
        Model: decision.model ?? "the score came with the event",
        "Transaction time": exactly(decision.time),
        Decided: exactly(decision.decided_at),
      }),
    ),
  );
}

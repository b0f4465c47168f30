// One case of the review queue: the payment, and what is known around it.

import { h } from "../dom.js";
import { amount, exactly, moment, score } from "../format.js";
import { badge, card, facts, figure, link, notice, table } from "./basics.js";
import { caseState, outcome, profilesCard, scoreOf } from "./payment.js";

export function caseCard(found, details, controls) {
  const { decision, verdict } = found;
  return card(
    { title: found.id, hint: caseState(found), tools: outcome({ ...decision, verdict }) },
    h(
      ".stack",
      h(
        ".columns.figures.narrow",
        figure("Amount", amount(decision.amount)),
        figure("Score", scoreOf(decision)),
        figure("Threshold", score(decision.threshold)),
      ),
      details,
      controls,
    ),
  );
}

export function caseFacts({ decision }, rule) {
  return facts({
    Rule: decision.rule && [decision.rule, rule && [": ", h("code", rule.when)]],
    "Its reason": rule?.reason || null,
    Segment: decision.segment,
    "Transaction time": exactly(decision.time),
  });
}

export const caseContext = ({ recent, profiles, notes }) => [
  notes.map((note) => notice("warn", note)),
  Object.entries(recent).map(([name, payments]) => recentCard(name, payments)),
  profiles && profilesCard(profiles),
];

function recentCard(name, payments) {
  const label = (p) =>
    p.label &&
    badge(p.label + (p.source ? ` (${p.source})` : ""), p.label === "fraud" ? "bad" : "good");
  const columns = [
    ["Transaction", (p) => p.id && link("decisions", { id: p.id }, p.id), "text"],
    ["Time", (p) => moment(p.time)],
    ["Amount", (p) => amount(p.amount), "number"],
    ["Decision", (p) => p.action && outcome(p)],
    ["Label", label],
  ];
  return card(
    { title: `Other payments of this ${name}` },
    payments.length ? table(payments, columns, "folding") : h("p.muted", "There are none."),
  );
}

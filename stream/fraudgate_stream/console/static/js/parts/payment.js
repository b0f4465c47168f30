// How a payment's decision, verdict and profile inputs are shown.

import { h } from "../dom.js";
import { exactly, precise, score } from "../format.js";
import { badge, card, facts } from "./basics.js";

export const scoreOf = (decision) =>
  decision.fraud_probability == null ? "–" : score(decision.fraud_probability);

/** A review's `verdict` is null while it waits, and absent where it is not known. */
export function outcome({ action, enforced, verdict }) {
  const advisory = enforced ? "" : ", not enforced";
  if (action === "allow") return badge("allowed", "good");
  if (action === "block")
    return enforced ? badge("blocked", "bad") : badge(`flagged${advisory}`, "warn");
  if (!verdict) return badge((verdict === null ? "in review" : "review") + advisory, "accent");
  const isAllowed = verdict.action === "allow";
  const answer = isAllowed ? "approved in review" : "declined in review";
  const text = verdict.reviewer ? answer : `timed out, ${verdict.action}ed`;
  return badge(text + advisory, isAllowed ? "good" : enforced ? "bad" : "warn");
}

/** Where a case stands, in a sentence. */
export function caseState({ verdict, due_at, default_action, claimed_by }) {
  if (!verdict) {
    const holder = claimed_by ? `Held by ${claimed_by}. ` : "";
    return `${holder}Unless answered by ${exactly(due_at)}, it is ${default_action}ed.`;
  }
  const what = verdict.reviewer
    ? `${verdict.action === "allow" ? "Approved" : "Declined"} by ${verdict.reviewer}`
    : `Nobody answered, so it was ${verdict.action}ed`;
  return `${what}, ${exactly(verdict.at)}${verdict.note && `: ${verdict.note}`}`;
}

/** Inputs are named `profiles.PROFILE.INPUT`, except `profiles.hour` and `profiles.weekday`. */
export function profilesCard(inputs, hint = "What was known before this decision") {
  const groups = new Map();
  for (const [name, value] of Object.entries(inputs)) {
    const dot = name.lastIndexOf(".");
    const group = name.slice(0, dot);
    groups.set(group, { ...groups.get(group), [name.slice(dot + 1)]: precise(value) });
  }
  return card(
    { title: "Profile inputs", hint },
    h(
      ".columns.tiles",
      [...groups].map(([group, values]) => h(".stack.tight", h("h3", group), facts(values))),
    ),
  );
}

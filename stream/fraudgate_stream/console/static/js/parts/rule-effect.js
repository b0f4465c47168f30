// What a rule would do to the latest payments.

import { h } from "../dom.js";
import { count, moment, percent, plural, rough } from "../format.js";
import { figure } from "./basics.js";

export const FEW_LABELS =
  "Too few labels say what the matches are. Estimates then rest on their scores alone, and ranges run from all good to all fraud.";

const money = (value) => (value < 0 ? `−${rough(-value)}` : rough(Math.abs(value)));
export const likeliest = ({ value }) => (value == null ? "unknown" : money(value));
export const range = ({ low, high }) => low !== high && `${money(low)} to ${money(high)}`;
/** Only a range that leaves out zero is good or bad news. */
export const toneOf = ({ low, high }) => (low > 0 ? "good" : high < 0 ? "bad" : "");

export function trialView({ trial, costs }) {
  if (!trial) return null;
  const { payments, first_time, last_time, effect } = trial;
  const estimate = (label, each, tone) => figure(label, likeliest(each), range(each), tone);
  const share = `${percent(effect.matches / payments)} of payments`;
  const caveat =
    effect.changed > 0 && !effect.has_evidence ? FEW_LABELS : "Ranges are 90% intervals.";
  return h(
    ".stack.tight",
    h("h3", `On the latest ${plural(payments, "payment")}`),
    h(
      ".columns.figures.thirds",
      figure("Matches", count(effect.matches), share),
      figure("Decisions changed", count(effect.changed), `worth ${money(effect.amount_changed)}`),
      figure("Known frauds", count(effect.known_frauds), "among the matches"),
      estimate("Fraud money stopped*", effect.fraud_stopped),
      estimate("Good money declined*", effect.good_declined),
      estimate("Gain*", effect.gain, toneOf(effect.gain)),
    ),
    h("small", `From ${moment(first_time)} to ${moment(last_time)}. * ${caveat} Costs: ${costs}.`),
  );
}

// What a change does: to the settings, to each segment, and to recent traffic.

import { h } from "../dom.js";
import { count, percent, plural, rough, score } from "../format.js";
import { badge, figure, notice, prose, table } from "./basics.js";

const MOVES_SHOWN = 500;
export const tightens = ({ before, after }) => (after ?? Infinity) < (before ?? Infinity);

export function directions(tighter, looser) {
  return h(
    "span.row",
    tighter > 0 && badge(`${count(tighter)} tighter`, "accent"),
    looser > 0 && badge(`${count(looser)} looser`, "warn"),
  );
}

export function differenceView({ amendments, moves, review_bands }, mayMove = true) {
  const tighter = moves.filter(tightens).length;
  const settings = [
    ["Setting", (change) => change.name, "text"],
    ["Before", (change) => change.before ?? "none", "number.text"],
    ["After", (change) => h("strong", change.after ?? "none"), "number.text"],
  ];
  const bands = [["Review band", (change) => change.name, "text"], ...settings.slice(1)];
  const segments = [
    ["Segment", (move) => move.segment, "text"],
    ["Blocks", (move) => (tightens(move) ? "more" : "less")],
    ["Before", (move) => score(move.before), "number"],
    ["After", (move) => h("strong", score(move.after)), "number"],
  ];
  const heading = moves.length
    ? `Changes ${plural(moves.length, "segment")}`
    : "Changes no segment";
  return h(
    ".stack.tight",
    amendments.length > 0 && table(amendments, settings, "short"),
    mayMove && h(".row", h("h3", heading), directions(tighter, moves.length - tighter)),
    moves.length > 0 && table(moves.slice(0, MOVES_SHOWN), segments, "short"),
    moves.length > MOVES_SHOWN && h("small", `The first ${MOVES_SHOWN} are listed.`),
    review_bands.length > 0 && table(review_bands.slice(0, MOVES_SHOWN), bands, "short"),
  );
}

export function effectView({ effect_before: before, effect_after: after, caveat }) {
  // `better` is the sign of a change that is good news, and 0 where that depends.
  function change(label, key, better) {
    if (after[key] == null) return figure(label, "–", "too few labels");
    const rise = after[key] - before[key];
    const tone = { 1: "good", "-1": "bad" }[Math.sign(rise * better)];
    const note = rise
      ? `${rise > 0 ? "+" : "−"}${rough(Math.abs(rise))} from ${rough(before[key])}`
      : "no change";
    const interval = after.intervals[key]?.map(rough).join(" to ");
    const element = figure(label, rough(after[key]), note, tone);
    if (interval) element.append(h("span", interval));
    return element;
  }
  if (!after) return h("small", prose(caveat));
  const rates = `The flag rate goes from ${percent(before.flag_rate)} to ${percent(after.flag_rate)}.`;
  return h(
    ".stack.tight",
    h("h3", "Effect on recent traffic, per day"),
    h(
      ".columns.figures",
      change("Flags", "flags_per_day", 0),
      before.reviews_per_day + after.reviews_per_day > 0 && change("Reviews", "reviews_per_day", 0),
      change("Fraud money stopped*", "fraud_stopped_per_day", 1),
      change("Good money declined*", "good_declined_per_day", -1),
      change("Good customers hit*", "false_positives_per_day", -1),
      change("Net cost*", "cost_per_day", -1),
    ),
    after.surge_per_day > 0 &&
      notice(
        "warn",
        `${rough(after.surge_per_day)} payments a day are above their segment's usual volume, and are left out of the estimates. Flags on them go from ${rough(before.surge_flags_per_day)} to ${rough(after.surge_flags_per_day)}.`,
      ),
    h("small", `${rates} * Ranges are 90% intervals. ${caveat}`),
  );
}

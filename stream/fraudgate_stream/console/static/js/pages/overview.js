// What is happening now, and over the last days.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clock, compact, count, day, milliseconds, percent, plural } from "../format.js";
import { live, pulse } from "../live.js";
import { badge, card, empty, figure, link, prose, table } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { problemsView } from "../parts/health.js";

const LONGEST_DELAY_DAYS = 60;

export function overview() {
  const problems = async () => {
    const { problems, warnings, needs_restore, proposal } = (await pulse()).status;
    return { problems, warnings, needs_restore, proposal };
  };
  // The problems above say why a part is missing, so the parts need not repeat it.
  const pulseIfAny = () => pulse().catch(() => null);
  return [
    live(problems, problemsView, 2),
    live(pulseIfAny, (now) => now && tiles(now.samples), 2),
    live(() => get("trends").catch((error) => ({ cause: error.message })), trends, 15),
    live(pulseIfAny, (now) => now && processes(now.status), 2),
  ];
}

function tiles(samples) {
  const x = samples.map((sample) => Date.parse(sample.at));
  function tile(label, key, formatY) {
    const values = samples.map((sample) => sample[key]);
    const trend = chart({
      label,
      x,
      series: [{ label, values }],
      formatX: clock,
      formatY,
      bare: true,
      height: 52,
    });
    return h(".card", figure(label, formatY(values.at(-1))), trend);
  }
  return h(
    ".columns.tiles",
    tile("Decisions a second", "per_second", count),
    tile("Flag rate", "flag_rate", percent),
    tile("Latency, p99", "latency_p99_ms", milliseconds),
    tile("Waiting to be screened", "lag", count),
  );
}

function trends({ daily, total, notes, label_delays, counts, cause }) {
  if (!daily?.length) {
    return h(
      ".card",
      empty(
        "No daily figures",
        cause ?? "they appear once `fraudgate collect` has archived decisions.",
      ),
    );
  }
  const days = { x: daily.map((row) => Date.parse(row.day)), formatX: day };
  const column = (label, key, tone) => ({ label, tone, values: daily.map((row) => row[key]) });
  const costs = [
    column("Missed fraud, known", "cost_of_misses", "bad"),
    { label: "Blocking, estimated", tone: "accent", values: daily.map((d) => d.cost_of_flags ?? 0) },
  ];
  return [
    card(
      {
        title: `Money over ${plural(daily.length, "day")}`,
        hint: "At the costs then in force. Missed fraud grows as reports arrive.",
        tools: costs.map(({ label, tone }) => h(`small.key.${tone}`, label)),
      },
      h(
        ".stack",
        moneyFigures(total),
        chart({ label: "Cost by day", ...days, series: costs, bars: true, formatY: compact }),
        notes.map((note) => h("small", note)),
      ),
    ),
    h(
      ".columns",
      card(
        { title: "Flag rate by day", hint: `${plural(counts.decisions, "decision")} archived` },
        chart({
          label: "Flag rate by day",
          ...days,
          series: [column("Flag rate", "flag_rate")],
          formatY: percent,
          height: 140,
        }),
      ),
      card(
        {
          title: "Days until a fraud is reported",
          hint: `${plural(counts.frauds, "fraud")} known, ${plural(counts.unmatched_labels, "label")} with no decision yet`,
        },
        label_delays.length ? delayChart(label_delays) : empty("No fraud reports yet"),
      ),
    ),
  ];
}

function moneyFigures(total) {
  function estimate(label, name) {
    const { value, low, high } = total.estimates[name];
    return figure(`${label} (est.)`, count(value), `${compact(low)} to ${compact(high)} at 90%`);
  }
  return h(
    ".columns.figures",
    figure("Known losses", count(total.realised_cost), plural(total.frauds_missed, "fraud")),
    estimate("Fraud stopped", "fraud_stopped"),
    estimate("Good money declined", "good_declined"),
    estimate("Saved against no screening", "saving_against_no_screening"),
    estimate("Saved against 0.5", "saving_against_half"),
    total.surge_stopped > 0 &&
      figure(
        "Blocked in a surge",
        count(total.surge_amount_stopped),
        `${plural(total.surge_stopped, "payment")}, not in the estimates`,
      ),
  );
}

function delayChart(delays) {
  const values = Array(Math.min(Math.max(delays.at(-1).days, 14), LONGEST_DELAY_DAYS) + 1).fill(0);
  for (const { days, reports } of delays) values[Math.min(days, LONGEST_DELAY_DAYS)] += reports;
  const formatX = (days) => `${days}${days === LONGEST_DELAY_DAYS ? "+" : ""} d`;
  const series = [{ label: "Reports", values }];
  return chart({
    label: "Label delay",
    x: [...values.keys()],
    series,
    bars: true,
    formatX,
    formatY: compact,
    height: 140,
  });
}

function processes({ members, policy, notes, lag }) {
  function state({ stalled, problems, warnings }) {
    if (stalled || problems.length) return badge(stalled ? "stalled" : "not ready", "bad");
    return warnings.length ? badge("warning", "warn") : badge("ready", "good");
  }
  const version = ({ policy_version: held }) =>
    held && badge(`v${held}`, held < policy?.version ? "warn" : "");
  const streaming = (cellOf) => (member) => member.role in lag && cellOf(member);
  const decides = (member) => ["screen", "serve"].includes(member.role);
  const screening = (cellOf) => (member) => decides(member) && cellOf(member);
  const causes = ({ dead_letters }) =>
    Object.entries(dead_letters)
      .map(([cause, n]) => `${cause.replaceAll("_", " ")} ${count(n)}`)
      .join(", ");
  const columns = [
    ["Process", (member) => member.name, "mono"],
    ["State", state],
    ["Policy", version],
    ["Adopted in", screening((member) => milliseconds(member.adoption_ms)), "number"],
    ["Per second", (one) => (decides(one) || one.role in lag) && count(one.per_second), "number"],
    ["Group's lag", streaming((member) => count(lag[member.role])), "number"],
    ["Dead letters", (member) => link("dead-letters", {}, causes(member)), "text"],
  ];
  return card(
    { title: "Processes" },
    h(
      ".stack.tight",
      members.length ? table(members, columns) : empty("No process has been heard from"),
      notes.map((note) => h("small", prose(`${note}.`))),
    ),
  );
}

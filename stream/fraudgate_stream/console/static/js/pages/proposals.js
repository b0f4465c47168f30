// What the worker proposes, and what it did in its latest runs.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { count, moment, percent, rough } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, empty, field, figure, prose, table } from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { effectView } from "../parts/difference.js";
import { review } from "../parts/review.js";

const TONES = { published: "good", waiting: "accent", held: "bad" };

export const proposals = () => [
  live(proposalWithEffect, waiting, 5),
  live(() => get("runs"), runs),
];

async function proposalWithEffect() {
  const run = await get("proposal");
  // The proposal may be answered between the two requests.
  const preview = () => post("preview", { kind: "accept", proposal: run.id }).catch(() => null);
  return run && { ...run, preview: await preview() };
}

function waiting(run) {
  if (!run) {
    return h(
      ".card",
      empty(
        "No proposal waits for you",
        "the worker asks when it finds a saving that its guardrails do not let it publish.",
      ),
    );
  }
  const { evidence, proposal, id } = run;
  const { saving } = proposal;
  const accept = () => review("Accept the proposal", { kind: "accept", proposal: id });
  const reject = () =>
    confirm(
      "Reject the proposal",
      field("Reason (optional)", { name: "reason" }),
      "Reject",
      (body) => post(`proposals/${id}/reject`, body),
    );
  const delay = evidence.report_delay_days;
  return card(
    {
      title: "The worker proposes new thresholds",
      hint: `${moment(run.at)} · from version ${run.policy_version}`,
      tools: [button("Reject…", reject), button("Review and accept…", accept, "primary")],
    },
    h(
      ".stack",
      h("p", prose(run.reason)),
      h(
        ".columns.figures",
        figure(
          "Saving a day (est.)",
          rough(saving.per_day),
          `${rough(saving.low)} to ${rough(saving.high)} at 90%`,
        ),
        figure("Flag rate", percent(proposal.flag_rate), "on recent traffic"),
        figure(
          "Fraud labels",
          count(evidence.fraud_labels),
          `in ${count(evidence.transactions)} transactions`,
        ),
        figure(
          "Recent reports",
          count(evidence.reports),
          `${count(evidence.expected_reports)} expected`,
        ),
        figure("Report delay", delay ? `${rough(delay)} days` : "–", "the median"),
      ),
      run.preview && effectView(run.preview),
    ),
  );
}

function runs(rows) {
  const outcome = (run) =>
    badge(
      run.published_version ? `published v${run.published_version}` : run.status.replace("_", " "),
      TONES[run.status],
    );
  const columns = [
    ["Time", (run) => moment(run.at)],
    ["Outcome", outcome],
    ["Why", (run) => prose(run.reason), "text"],
    ["Fraud labels", (run) => count(run.evidence.fraud_labels), "number"],
    ["Saving a day (est.)", (run) => rough((run.move ?? run.proposal)?.saving.per_day), "number"],
  ];
  return card(
    { title: "The worker's runs" },
    rows.length
      ? table(rows, columns)
      : empty("No runs yet", "`fraudgate recalibrate` records each run here."),
  );
}

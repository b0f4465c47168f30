// The policy in force, and the ways to change it.

import { get } from "../api.js";
import { form, h, show } from "../dom.js";
import { moment, score } from "../format.js";
import { live } from "../live.js";
import { button, card, choice, failure, field, notice, table } from "../parts/basics.js";
import { actions, openDialog } from "../parts/dialog.js";
import { matrix } from "../parts/matrix.js";
import { review } from "../parts/review.js";
import { segmentPanel } from "../parts/segment-panel.js";

const COSTS = { cost_fn: "Missed fraud", cost_fp: "False alarm", cost_tp: "Fraud stopped", cost_tn: "Good payment allowed" };

export function thresholds(query) {
  const segments = matrix((segment) => select(segment).querySelector("[name=threshold]").focus());
  const side = h("div");
  const summary = h(".stack");
  // This stays in place across reloads, so that what is typed or scrolled to stays too.
  const workspace = h(".with-side", { hidden: true }, h(".stack", summary, segments.element), side);

  function select(segment) {
    segments.select(segment);
    return show(side, segmentPanel(segment, () => segments.cellsOf(segment)));
  }

  // Changing a threshold must not wait for the archive, whose figures join once they are there.
  let inForce, activity = [];
  const drawSegments = () => inForce && segments.update(inForce, activity);
  function drawPolicy(answer) {
    if (!answer) return firstPolicy();
    inForce = answer;
    drawSegments();
    show(summary, policyCard(answer));
    if (workspace.hidden) select(query.get("segment") ?? "*/*");
    workspace.hidden = false;
    return answer.paused && pausedNotice();
  }
  function drawActivity(answer) {
    activity = answer ?? [];
    drawSegments();
  }
  const unlessNoPolicy = (path) => () => get(path).catch((error) => (error.kind === "NoPolicy" ? null : Promise.reject(error)));
  return [live(unlessNoPolicy("thresholds"), drawPolicy, 3), workspace, live(unlessNoPolicy("segments"), drawActivity, 30)];
}

const firstPolicy = () =>
  notice("accent", "No policy is published yet, so the screeners are waiting.", button("Publish a file…", publishFile, "primary"));

const pausedNotice = () =>
  notice(
    "warn",
    "The worker is paused after a rollback. It can propose, but not publish.",
    button("Resume…", () => review("Resume the worker", { kind: "resume" })),
  );

function policyCard({ version, author, reason, created_at, model, costs, overrides }) {
  const clear = (segment) => review(`Clear the override of ${segment}`, { kind: "clear", segment });
  const columns = [
    ["Override", ([segment]) => h("strong", segment), "text"],
    ["Threshold", ([, o]) => `${o.at_most ? "at most " : ""}${score(o.threshold)}`],
    ["Ends", ([, o]) => (o.expires_at ? moment(o.expires_at) : "when cleared")],
    ["Reason", ([, o]) => [o.reason, h("span.muted", ` · ${o.author}`)], "text"],
    ["", ([segment]) => button("Clear…", () => clear(segment), "small"), "number"],
  ];
  const active = Object.entries(overrides);
  return card(
    {
      title: `Version ${version}`,
      hint: [author, moment(created_at), model && `model ${model}`].filter(Boolean).join(" · "),
      tools: [button("Costs…", () => changeCosts(costs)), button("Publish a file…", publishFile)],
    },
    h(".stack.tight", h("p.wraps", reason), active.length > 0 && table(active, columns, "short")),
  );
}

function changeCosts(costs) {
  function submit({ segment, ...cells }) {
    const changed = Object.entries(cells).filter(([, cost]) => cost.trim());
    review("Change the costs", { kind: "costs", costs: Object.fromEntries(changed), segment: segment || null });
  }
  const cells = Object.entries(COSTS);
  const columns = [
    ["In force for", ([segment]) => segment, "text"],
    ...cells.map(([cell, label]) => [label, ([, own]) => own[cell], "number"]),
  ];
  openDialog("Change the costs")(
    form(
      ".stack",
      submit,
      table([["Everything", costs], ...Object.entries(costs.segments)], columns, "short"),
      h(".columns.figures", cells.map(([name, label]) => field(label, { name, placeholder: "unchanged" }))),
      field("Only in this segment (optional)", { name: "segment", placeholder: "travel" }),
      h("small", "A cost is a number or a formula such as amount + 15. A segment with no cost given loses its own."),
      actions(h("button.primary", "Preview")),
    ),
  );
}

function publishFile() {
  const fill = openDialog("Publish a file");
  async function submit({ file, swap }) {
    try {
      const thresholds = JSON.parse(await file.text());
      const request = swap ? { kind: "model", overrides: swap } : { kind: "publish" };
      review(`Publish ${file.name}`, { ...request, thresholds });
    } catch {
      fill(failure(new Error(`${file.name} is not a JSON file`)), actions());
    }
  }
  const swaps = [
    ["", "Keep the model in use"],
    ["keep", "Switch to the file's model, and keep the overrides"],
    ["drop", "Switch to the file's model, and drop the overrides"],
  ];
  fill(
    form(
      ".stack",
      submit,
      field("threshold.json", { name: "file", type: "file", accept: ".json", required: true }),
      choice("Model", "swap", swaps),
      h("small", "A model cannot be uploaded. It must be in the configured model folder already."),
      actions(h("button.primary", "Preview")),
    ),
  );
}

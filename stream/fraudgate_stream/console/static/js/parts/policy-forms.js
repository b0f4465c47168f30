// The dialogs that ask for new costs, or for a file to publish.

import { form, h } from "../dom.js";
import { choice, failure, field, table } from "./basics.js";
import { actions, openDialog } from "./dialog.js";
import { review } from "./review.js";

const COSTS = {
  cost_fn: "Missed fraud",
  cost_fp: "False alarm",
  cost_tp: "Fraud stopped",
  cost_tn: "Good payment allowed",
};

export function changeCosts(costs) {
  function submit({ segment, ...cells }) {
    const changed = Object.entries(cells).filter(([, cost]) => cost.trim());
    review("Change the costs", {
      kind: "costs",
      costs: Object.fromEntries(changed),
      segment: segment || null,
    });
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
      h(
        ".columns.figures",
        cells.map(([name, label]) => field(label, { name, placeholder: "unchanged" })),
      ),
      field("Only in this segment (optional)", { name: "segment", placeholder: "travel" }),
      h(
        "small",
        "A cost is a number or a formula such as amount + 15. A segment with no cost given loses its own.",
      ),
      actions(h("button.primary", "Preview")),
    ),
  );
}

export function publishFile() {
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
    ["keep", "Switch to the file's model, and keep overrides and rules on scores"],
    ["drop", "Switch to the file's model, and drop overrides and rules on scores"],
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

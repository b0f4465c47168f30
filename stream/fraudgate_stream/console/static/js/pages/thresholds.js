// The policy in force, and the ways to change it.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { moment, score } from "../format.js";
import { live } from "../live.js";
import { button, card, empty, notice, table } from "../parts/basics.js";
import { matrix } from "../parts/matrix.js";
import { changeCosts, publishFile } from "../parts/policy-forms.js";
import { review } from "../parts/review.js";
import { segmentPanel } from "../parts/segment-panel.js";

export function thresholds(query) {
  const segments = matrix((segment) => select(segment).querySelector("[name=threshold]").focus());
  const side = h("div");
  const summary = h(".stack");
  // This stays in place across reloads, so that what is typed or scrolled to stays too.
  const workspace = h(".with-side", { hidden: true }, h(".stack", summary, segments.element), side);

  function select(segment) {
    segments.select(segment);
    return show(
      side,
      segmentPanel(segment, () => segments.cellsOf(segment)),
    );
  }

  // Changing a threshold must not wait for the archive, whose figures join once they are there.
  let inForce,
    activity = [];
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
  const unlessNoPolicy = (path) => () =>
    get(path).catch((error) => (error.kind === "NoPolicy" ? null : Promise.reject(error)));
  return [
    live(unlessNoPolicy("thresholds"), drawPolicy, 3),
    workspace,
    live(unlessNoPolicy("segments"), drawActivity, 30),
  ];
}

const firstPolicy = () =>
  card(
    { title: "Policy", tools: button("Publish a file…", publishFile, "primary") },
    empty(
      "No policy is published yet",
      "screeners wait for one. `fraudgate train` and `fraudgate tune` write a threshold.json to publish.",
    ),
  );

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
    ["Reason", ([, o]) => o.reason, "text"],
    ["By", ([, o]) => o.author],
    ["", ([segment]) => button("Clear…", () => clear(segment), "small"), "number"],
  ];
  const active = Object.entries(overrides);
  return card(
    {
      title: `Version ${version}`,
      hint: [author, moment(created_at), model && `model ${model}`].filter(Boolean).join(" · "),
      tools: [button("Costs…", () => changeCosts(costs)), button("Publish a file…", publishFile)],
    },
    h(
      ".stack.tight",
      h("p.wraps", reason),
      active.length > 0 && table(active, columns, "short.folding"),
    ),
  );
}

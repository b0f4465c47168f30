// The state of the system: a badge on every page, and the problems in full.

import { post } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { live, pulse } from "../live.js";
import { badge, button, link, notice, prose } from "./basics.js";
import { confirm } from "./dialog.js";

const STALE_AFTER_SECONDS = 20;

const MODES = { enforcing: () => badge("Enforcing"), advisory: () => badge("Advisory", "warn") };
const tone = (problems) => (problems.length ? "bad" : "warn");

export function health() {
  async function load() {
    try {
      const { status, age_seconds } = await pulse();
      const isStale = age_seconds > STALE_AFTER_SECONDS;
      const { policy, problems, warnings } = status;
      return { version: policy?.version, mode: policy?.mode, problems, warnings, isStale };
    } catch {
      return { isStale: true };
    }
  }
  function draw({ version, mode, problems = [], warnings = [], isStale }) {
    let state = badge("● Healthy", "good");
    const count = problems.length + warnings.length;
    if (count) state = badge(`● ${plural(count, "thing")} to look at`, tone(problems));
    if (isStale) state = badge("● No recent status", "bad");
    return h(
      ".row",
      mode && h("a.row", { href: "#/rules" }, MODES[mode]()),
      version && badge(`Policy v${version}`),
      h("a.row", { href: "#/overview", title: [...problems, ...warnings].join("\n") }, state),
    );
  }
  const element = live(load, draw, 2);
  element.setAttribute("aria-live", "polite");
  return element;
}

export function problemsView({ problems, warnings, needs_restore, proposal }) {
  const findings = [...problems, ...warnings];
  if (!findings.length) return null;
  return notice(
    tone(problems),
    [
      h("strong", "Needs attention"),
      h(
        "ul",
        findings.map((finding) => h("li", prose(finding))),
      ),
    ],
    proposal && link("proposals", {}, "Review the proposal"),
    needs_restore && button("Restore…", restore),
  );
}

function restore() {
  const question = h("p", "This puts the journal's newest policy back into Redis.");
  confirm("Restore the policy", question, "Restore", async () => {
    const { version } = await post("restore");
    return notice("good", `Version ${version} is in force.`);
  });
}

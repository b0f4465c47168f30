// The state of the system: a badge on every page, and the problems in full.

import { post } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { live, pulse } from "../live.js";
import { badge, button, link, notice, prose } from "./basics.js";
import { confirm } from "./dialog.js";

const STALE_AFTER_SECONDS = 20;

export function health() {
  async function load() {
    try {
      const { status, age_seconds } = await pulse();
      const isStale = age_seconds > STALE_AFTER_SECONDS;
      return { version: status.policy?.version, problems: status.problems.length, isStale };
    } catch {
      return { isStale: true };
    }
  }
  function draw({ version, problems, isStale }) {
    let state = badge("● Healthy", "good");
    if (problems) state = badge(`● ${plural(problems, "thing")} to look at`, "bad");
    if (isStale) state = badge("● No recent status", "bad");
    return h(
      ".row",
      version && badge(`Policy v${version}`),
      h("a.row", { href: "#/overview" }, state),
    );
  }
  const element = live(load, draw, 2);
  element.setAttribute("aria-live", "polite");
  return element;
}

export function problemsView({ problems, needs_restore, proposal }) {
  if (!problems.length) return null;
  return notice(
    "bad",
    [
      h("strong", "Needs attention"),
      h(
        "ul",
        problems.map((problem) => h("li", prose(problem))),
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

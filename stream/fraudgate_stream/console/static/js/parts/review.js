// Every change goes the same way: preview it, give a reason, publish, see it take hold.

import { post } from "../api.js";
import { form, h } from "../dom.js";
import { milliseconds } from "../format.js";
import { live, pulse, reloadAll } from "../live.js";
import { badge, button, failure, field, forOperators, notice, prose, table } from "./basics.js";
import { actions, done, openDialog } from "./dialog.js";
import { differenceView, effectView, tightens } from "./difference.js";
import { trialView } from "./rule-effect.js";

const notes = (change) => change.notes.map((note) => notice("", prose(note)));

/** `goBack` reopens the form that made the request. */
export function review(title, firstRequest, goBack) {
  const fill = openDialog(title);
  const back = () => goBack && button("Back", goBack);
  let reason = "";

  async function preview(request) {
    fill(h(".loading"));
    try {
      const answer = await post("preview", request);
      ask(request, answer);
    } catch (error) {
      const insist = button("Use it as typed", () => preview({ ...request, new: true }));
      fill(failure(error), actions(back(), error.kind === "UnknownSegment" && insist));
    }
  }

  function ask(request, answer) {
    let next = askReason(request, answer);
    if (needsMode(request, answer)) next = askMode(request);
    if (answer.doubts?.length && !request.confirmed) next = askConfirmation(request, answer);
    const effect =
      request.kind === "rule" ? trialView(answer) : answer.caveat && effectView(answer);
    fill(effect, differenceView(answer.difference, Boolean(answer.caveat)), notes(answer), next);
  }

  function askConfirmation(request, answer) {
    const confirm = () => ask({ ...request, confirmed: true }, answer);
    return [
      answer.doubts.map((doubt) => notice("warn", prose(`${doubt}.`))),
      actions(back(), button("The rule is right", confirm)),
    ];
  }

  function askMode(request) {
    const choose = (text, mode, variant) =>
      button(text, () => preview({ ...request, mode }), variant);
    return [
      notice(
        "warn",
        "This blocks more in some segments, but lets more through in others. As a ceiling, it leaves stricter learned thresholds alone.",
      ),
      actions(choose("Set exactly", "exact"), choose("Use as a ceiling", "at_most", "primary")),
    ];
  }

  function askReason(request, { based_on }) {
    const required = ["set", "rule"].includes(request.kind);
    const label = required ? "Reason" : "Reason (optional)";
    const submit = (fields) => publish(request, based_on, (reason = fields.reason));
    return form(
      ".stack",
      submit,
      field(label, { name: "reason", value: reason, required, maxlength: 900 }),
      actions(back(), forOperators(h("button.primary", `Publish as version ${based_on + 1}`))),
    );
  }

  async function publish(request, based_on) {
    fill(h("p.muted", "Publishing…"), h(".loading"));
    try {
      const change = await post("changes", { ...request, reason, based_on });
      fill(
        done(
          notice("good", `Version ${change.version} is published.`),
          adoption(change),
          notes(change),
        ),
      );
    } catch (error) {
      const insist = button("Publish anyway", () =>
        publish({ ...request, confirmed: true }, based_on),
      );
      const again = button("Preview again", () => preview(request), "primary");
      fill(failure(error), actions(error.kind === "NeedsConfirmation" && insist, again));
    }
    reloadAll();
  }

  preview(firstRequest);
}

function needsMode(request, { difference }) {
  const bothWays = new Set(difference.moves.map(tightens)).size > 1;
  return request.kind === "set" && !request.mode && bothWays;
}

/** The screeners as the change found them, and then as their heartbeats report. */
function adoption({ version, screeners }) {
  if (!screeners.length) return notice("warn", "No screener is running.");
  async function load() {
    if (screeners.every((known) => known.version >= version)) return screeners;
    const { members } = (await pulse()).status;
    return screeners.map((known) => {
      const now = members.find(({ name }) => name === known.screener);
      return now?.policy_version >= version
        ? { ...known, ...now, version: now.policy_version }
        : known;
    });
  }
  const state = (row) =>
    row.version >= version
      ? badge(`adopted in ${milliseconds(row.adoption_ms)}`, "good")
      : badge("waiting", "warn");
  const columns = [
    ["Screener", (row) => row.screener, "text"],
    ["Version", (row) => row.version, "number"],
    ["State", state, "number"],
  ];
  return live(load, (rows) => table(rows, columns), 1);
}

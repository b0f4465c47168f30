// The dialog in which a rule is written.

import { form, h } from "../dom.js";
import { moment } from "../format.js";
import { choice, field, textArea } from "./basics.js";
import { actions, openDialog } from "./dialog.js";
import { review } from "./review.js";

const ACTIONS = [
  ["block", "Block"],
  ["allow", "Allow"],
  ["review", "Send to review"],
  ["", "Block from a score"],
];
const STATES = [
  ["", "Live"],
  ["shadow", "In shadow"],
];
const EXPIRIES = [
  ["", "When removed"],
  ["1h", "In 1 hour"],
  ["4h", "In 4 hours"],
  ["1d", "In 1 day"],
  ["7d", "In 7 days"],
  ["30d", "In 30 days"],
];

/** `draft` has the fields of a request. With `isNew` false, it keeps its name. */
export function writeRule(draft = { action: "block" }, isNew = true) {
  function submit({ name, when, action, threshold, state, expires }) {
    const request = {
      kind: "rule",
      name: name.trim(),
      when,
      ...(action ? { action } : { threshold: Number(threshold) }),
      shadow: Boolean(state),
      expires: expires || null,
    };
    review(`Rule ${request.name}`, request, () => writeRule(request, isNew));
  }
  const isTime = draft.expires && !EXPIRIES.some(([value]) => value === draft.expires);
  const ends = isTime ? [[draft.expires, moment(draft.expires)], ...EXPIRIES] : EXPIRIES;
  const score = { type: "number", min: 0, max: 1, step: "any", placeholder: "0 to 1" };
  const editor = form(
    ".stack",
    submit,
    field("Name", { name: "name", value: draft.name, required: true, readonly: !isNew }),
    h(
      ".stack.tight",
      textArea("Condition", { name: "when", rows: 3, required: true }, draft.when),
      h(
        "small",
        "SQL over the event's fields, the score, profiles and lists, such as ",
        h("code", "card.bin = '499999' AND amount < 5"),
        " or ",
        h("code", "customer.id IN @vip"),
      ),
    ),
    h(
      ".columns.controls",
      choice("Action", "action", ACTIONS),
      field("From score", { name: "threshold", value: draft.threshold, required: true, ...score }),
      choice("State", "state", STATES),
      choice("Ends", "expires", ends),
    ),
    actions(h("button.primary", "Preview")),
  );
  const { action, threshold, state, expires } = editor.elements;
  action.value = draft.action ?? "";
  state.value = draft.shadow ? "shadow" : "";
  expires.value = draft.expires ?? "";
  const showScore = () =>
    (threshold.closest("label").hidden = threshold.disabled = Boolean(action.value));
  action.addEventListener("change", showScore);
  showScore();
  openDialog(isNew ? "New rule" : `Edit ${draft.name}`)(editor);
}

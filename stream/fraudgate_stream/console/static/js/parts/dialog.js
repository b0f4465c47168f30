// Modal dialogs. One is open at a time.

import { form, h, show } from "../dom.js";
import { reloadAll } from "../live.js";
import { button, failure, forOperators } from "./basics.js";

export const closeDialog = () => document.querySelector("dialog[open]")?.close();
export const actions = (...buttons) => h(".row.end", button("Cancel", closeDialog), buttons);

/** Open a dialog, and return a function that fills it. */
export function openDialog(title) {
  closeDialog();
  const body = h(".stack", h(".loading"));
  const onclose = () => dialog.remove();
  const dialog = h("dialog", { "aria-label": title, onclose }, h(".stack", h("h2", title), body));
  document.body.append(dialog);
  dialog.showModal();
  return (...content) => {
    show(body, content);
    body.querySelector("input:read-write, textarea, button.primary:enabled, button")?.focus();
  };
}

export const done = (...content) => [
  content,
  h(".row.end", button("Done", closeDialog, "primary")),
];

/** Ask before doing something. `act` gets the form's fields, and returns what to show after. */
export function confirm(title, question, verb, act) {
  const fill = openDialog(title);
  async function submit(fields) {
    fill(h(".loading"));
    try {
      const outcome = await act(fields);
      if (outcome) fill(done(outcome));
      else closeDialog();
    } catch (error) {
      fill(failure(error), asking); // with what was typed
    }
    reloadAll();
  }
  const asking = form(".stack", submit, question, actions(forOperators(h("button.primary", verb))));
  fill(asking);
}

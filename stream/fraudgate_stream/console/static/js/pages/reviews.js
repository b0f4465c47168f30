// The review queue. A reviewer holds one case at a time, and a verdict brings the next.

import { get, post, session } from "../api.js";
import { h, show } from "../dom.js";
import { amount, count, moment, plural } from "../format.js";
import { live, reloadAll } from "../live.js";
import { button, card, empty, failure, field, notice, table } from "../parts/basics.js";
import { caseCard, caseContext, caseFacts } from "../parts/case.js";

const SKIPS_REMEMBERED = 1000;
// A verdict is final, so a double click or stray typing must not reach the case that comes next.
const SETTLING_MS = 400;

export function reviews() {
  const [message, desk] = [h("div", { "aria-live": "polite" }), h(".stack", { tabindex: -1 })];
  let [current, isBusy, skipped] = [null, false, []];
  const which = ({ id, number }) => ({ id, number });
  const noteField = field("Note (M)", { name: "note", maxlength: 1000, autocomplete: "off" });
  const note = noteField.querySelector("input");

  /** One step at a time, so that a second key press cannot answer a case that is not shown yet. */
  async function step(work) {
    if (isBusy) return;
    isBusy = true;
    desk.classList.add("stale");
    show(message);
    try {
      await work();
    } catch (error) {
      message.append(failure(error));
      // A case that is closed, or has gone to someone else, cannot be answered here.
      if (error.status === 409 || error.status === 404) open(null);
    }
    isBusy = false;
    desk.classList.remove("stale");
    reloadAll();
  }

  async function claimNext() {
    open(null, h(".loading"));
    let found;
    try {
      found = await post("reviews/next", { skip: skipped });
    } finally {
      open(found);
    }
    if (found) return;
    const rest = skipped.length ? ", except any that you skipped" : "";
    message.append(notice("", `No case is free${rest}.`));
    skipped = [];
  }

  async function release() {
    if (current && session.mayReview) await post("reviews/release", which(current));
    open(null);
  }

  const answer = (choice) => async () => {
    const { id, verdict } = await post(`reviews/${choice}`, {
      ...which(current),
      note: note.value,
    });
    const unsent = verdict.delivered ? "" : " It is recorded, and a collector will send it.";
    show(message, h("p.muted.wraps", `${id} was ${choice}d.${unsent}`));
    await claimNext();
  };

  async function skip() {
    skipped = [...skipped, current.number].slice(-SKIPS_REMEMBERED);
    await release();
    await claimNext();
  }

  async function pick(found) {
    await release();
    open(session.mayReview ? await post("reviews/claim", which(found)) : found);
  }

  const NEXT = { key: "n", label: "Next case", work: claimNext, variant: "primary" };
  const ON_A_CASE = [
    { key: "a", label: "Approve", work: answer("approve"), variant: "toned.good" },
    { key: "d", label: "Decline", work: answer("decline"), variant: "toned.bad" },
    { key: "s", label: "Skip", work: skip },
    { key: "r", label: "Release", work: release },
  ];
  const keyButton = ({ key, label, work, variant = "" }) =>
    h(
      `button.${variant}`,
      { type: "button", onclick: () => step(work), "aria-keyshortcuts": key },
      label,
      h("kbd", { "aria-hidden": "true" }, key.toUpperCase()),
    );

  function idle() {
    if (!session.mayReview) return h(".card", empty("For reviewers", "your token can only look."));
    const hint = "you get the free case with the most money at stake.";
    return h(".card.idle", empty("No case in hand", hint), keyButton(NEXT));
  }

  /** The case is shown at once. The rest needs the archive, which may be slow or away. */
  function open(found, placeholder = idle()) {
    current = found;
    note.value = "";
    if (!found) return show(desk, placeholder);
    const [details, context] = [h("div", caseFacts(found)), h(".stack", h(".loading"))];
    const buttons = ON_A_CASE.map(keyButton);
    const controls = session.mayReview && [noteField, h(".row.keys", buttons)];
    for (const each of buttons) each.disabled = true;
    setTimeout(() => buttons.forEach((each) => (each.disabled = false)), SETTLING_MS);
    show(desk, caseCard(found, details, controls), context).focus({ preventScroll: true });
    if (desk.getBoundingClientRect().top < 0) scrollTo(0, 0);
    get("reviews/case", which(found)).then(
      (known) => {
        show(details, caseFacts(found, known.rule));
        show(context, caseContext(known));
      },
      (error) => show(context, failure(error)),
    );
  }

  function onKey(event) {
    if (!desk.isConnected) return document.removeEventListener("keydown", onKey);
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target === note) {
      if (event.key === "Enter" || event.key === "Escape") desk.focus({ preventScroll: true });
    } else if (event.key.toLowerCase() === "m" && note.isConnected) {
      event.preventDefault();
      note.focus();
    } else {
      const key = CSS.escape(event.key.toLowerCase());
      desk.querySelector(`button[aria-keyshortcuts="${key}"]`)?.click();
    }
  }

  document.addEventListener("keydown", onKey);
  open(null);
  const queue = live(
    () => get("reviews", { limit: 12 }),
    (listing) => queueCard(listing, (found) => step(() => pick(found))),
    3,
  );
  return h(".with-side", h(".stack", message, desk), queue);
}

function queueCard({ cases, open, at_stake, next_due_at, overdue }, pick) {
  if (!open) return card({ title: "Queue" }, empty("The queue is empty", "new cases appear here."));
  const name = (found) => [
    button(found.id, () => pick(found), "link"),
    found.claimed_by && h("div", h("small", `held by ${found.claimed_by}`)),
  ];
  const columns = [
    ["Transaction", name, "text"],
    ["Amount", (found) => amount(found.decision.amount), "number"],
  ];
  const hint = `${plural(open, "case")}, ${amount(at_stake)} at stake. First due ${moment(next_due_at)}`;
  return card(
    { title: "Queue", hint },
    h(
      ".stack.tight",
      overdue > 0 && notice("bad", `${count(overdue)} overdue. Is a collector running?`),
      table(cases, columns),
      open > cases.length && h("small", `And ${count(open - cases.length)} more`),
    ),
  );
}

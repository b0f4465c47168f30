// The messages that were set aside, and sending them through again.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, empty, notice, table } from "../parts/basics.js";
import { confirm, done, openDialog } from "../parts/dialog.js";

const TONES = { waiting: "warn", sent: "good" };

export const deadLetters = () => live(() => get("dead-letters"), listing, 5);

function listing({ pending, letters }) {
  if (!letters.length)
    return h(
      ".card",
      empty("No dead letters", "a message that cannot be used is set aside here, with the reason."),
    );
  const inspect = (letter) =>
    openDialog("The start of the message")(
      done(notice("", letter.reason), h("pre", letter.excerpt || "(empty)")),
    );
  const columns = [
    ["Time", (letter) => moment(letter.time)],
    ["Cause", (letter) => letter.cause.replaceAll("_", " ")],
    ["Reason", (letter) => letter.reason, "text"],
    ["Source", (letter) => `${letter.topic}:${letter.partition}:${letter.offset}`, "mono"],
    ["State", (letter) => badge(letter.state, TONES[letter.state])],
    ["", (letter) => button("View", () => inspect(letter), "small"), "number"],
  ];
  return card(
    {
      title: `${plural(pending, "dead letter")} since the last resend`,
      hint: `The newest ${count(letters.length)} are listed`,
      tools: pending > 0 && button("Send again…", resend, "primary"),
    },
    table(letters, columns, "folding"),
  );
}

function resend() {
  const question = h(
    "p",
    "Each waiting message goes back to its topic, once. Fix the cause first, or it comes back as " +
      "a new dead letter. Truncated and empty messages are never sent.",
  );
  confirm("Send dead letters again", question, "Send again", async () => {
    const { sent, skipped } = await post("dead-letters/resend");
    const others = Object.entries(skipped).map(([why, n]) => ` Skipped as ${why}: ${count(n)}.`);
    return notice("good", [`Sent ${plural(sent, "message")} again.`, others]);
  });
}

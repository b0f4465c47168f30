// Every version of the policy, and the way back to each.

import { get } from "../api.js";
import { h } from "../dom.js";
import { exactly, moment } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, empty, failure, link, table } from "../parts/basics.js";
import { done, openDialog } from "../parts/dialog.js";
import { differenceView, directions } from "../parts/difference.js";
import { review } from "../parts/review.js";

const PAGE_LENGTH = 20;

export function versions(query) {
  const before = query.get("before");
  const load = () => get("history", { limit: PAGE_LENGTH, ...(before && { before }) });
  return live(load, (rows) => listing(rows, before));
}

function listing(rows, before) {
  if (!rows.length)
    return h(".card", empty("No versions yet", "each change of the policy will be listed here."));
  const isNewest = (row) => !before && row === rows[0];
  const rollBack = ({ version }) =>
    review(`Roll back to version ${version}`, { kind: "rollback", version });
  const summary = ({ amendments }) =>
    amendments
      .slice(0, 3)
      .map(({ name, after }) => `${name}: ${after ?? "none"}`)
      .join(" · ");
  const buttons = (row) =>
    h(
      ".row.actions",
      isNewest(row)
        ? badge("in force", "good")
        : button(`Roll back to v${row.version}…`, () => rollBack(row), "small"),
      button("Diff", () => showDifference(row), "small"),
    );
  const columns = [
    ["Version", (row) => h("strong", `v${row.version}`)],
    ["Time", (row) => h("span", { title: exactly(row.created_at) }, moment(row.created_at))],
    ["Author", (row) => row.author],
    ["Reason", (row) => [h("p", row.reason), h("small", summary(row))], "text"],
    ["Segments", (row) => row.version > 1 && directions(row.tightened, row.loosened)],
    ["", buttons],
  ];
  const oldest = rows.at(-1).version;
  return card(
    {
      title: "Versions",
      hint: "A rollback is a new version, and pauses the worker until it is resumed",
      tools: [
        before && link("history", {}, "Newest"),
        oldest > 1 && link("history", { before: oldest }, "Older"),
      ],
    },
    table(rows, columns, "folding"),
  );
}

async function showDifference({ version, author, reason }) {
  const fill = openDialog(`What version ${version} changed`);
  const view = await get("diff", { new: version }).then(differenceView, failure);
  fill(done(h("p.wraps", `${author}: ${reason}`), view));
}

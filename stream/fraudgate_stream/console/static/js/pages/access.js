// Who can sign in.

import { call, get, post, session } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, choice, empty, field, notice, table } from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";

const ROLES = [
  ["viewer", "Viewer: can look and preview"],
  ["reviewer", "Reviewer: can also answer cases"],
  ["operator", "Operator: can change"],
  ["decider", "Decider: can only call `fraudgate serve`"],
];

export function access() {
  if (session.isOperator) return live(() => get("tokens"), listing, 30);
  return h(".card", empty("For operators only", "your token cannot see or change who has access."));
}

function listing(holders) {
  const columns = [
    ["Name", (holder) => h("strong", holder.name), "text"],
    ["Role", (holder) => badge(holder.role, holder.role === "operator" ? "accent" : "")],
    ["Created", (holder) => moment(holder.created_at)],
    ["By", (holder) => holder.created_by, "text"],
    ["", (holder) => button("Revoke…", () => revoke(holder), "small"), "number"],
  ];
  const tools = button("New token…", create, "primary");
  return card(
    { title: "Tokens", hint: "A token's name goes into the history", tools },
    table(holders, columns),
  );
}

function create() {
  const fields = h(
    ".row",
    field("Name", { name: "name", required: true }),
    choice("Role", "role", ROLES),
  );
  confirm("New token", fields, "Create", async (body) => {
    const { token } = await post("tokens", body);
    const signsIn = body.role !== "decider";
    const value = signsIn ? new URL(`#token=${token}`, location.href) : token;
    const onfocus = (event) => event.target.select();
    return [
      notice("good", "Copy this now. It is not shown again."),
      field(signsIn ? "Sign-in link" : "Token", { value, readonly: true, onfocus }),
    ];
  });
}

function revoke({ name, role }) {
  const effect =
    name === session.holder.name
      ? "This is your own token, so you will be signed out."
      : `It stops working ${role === "decider" ? "within seconds" : "at once"}.`;
  confirm(`Revoke the token of ${name}`, h("p", effect), "Revoke", () =>
    call("DELETE", `tokens/${encodeURIComponent(name)}`),
  );
}

// Signing in, the frame around the pages, and moving between them.

import { get, session } from "./api.js";
import { form, h, show } from "./dom.js";
import { access } from "./pages/access.js";
import { deadLetters } from "./pages/dead-letters.js";
import { decisions } from "./pages/decisions.js";
import { versions } from "./pages/history.js";
import { lists } from "./pages/lists.js";
import { overview } from "./pages/overview.js";
import { proposals } from "./pages/proposals.js";
import { reviews } from "./pages/reviews.js";
import { rules } from "./pages/rules.js";
import { thresholds } from "./pages/thresholds.js";
import { failure, field, prose } from "./parts/basics.js";
import { health } from "./parts/health.js";

const PAGES = [
  ["overview", "Overview", overview],
  ["thresholds", "Thresholds", thresholds],
  ["rules", "Rules", rules],
  ["lists", "Lists", lists],
  ["decisions", "Decisions", decisions],
  ["review", "Review", reviews],
  ["history", "History", versions],
  ["proposals", "Proposals", proposals],
  ["dead-letters", "Dead letters", deadLetters],
  ["access", "Access", access],
];
const KEYS = "1234567890";
const brand = () => h(".brand", h("img", { src: "static/icon.svg", alt: "" }), "fraudgate");
const nav = h("nav", { "aria-label": "Pages" });
const title = h("h1", { tabindex: -1 });
const main = h("main.stack");

function openPage() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [open, name, draw] = PAGES.find(([id]) => id === path) ?? PAGES[0];
  const link = ([id, label], index) =>
    h(
      "a",
      { href: `#/${id}`, "aria-current": id === open && "page", "aria-keyshortcuts": KEYS[index] },
      label,
      h("kbd", { "aria-hidden": "true" }, KEYS[index]),
    );
  document.querySelector("dialog")?.close();
  document.title = `${name} · fraudgate`;
  show(nav, PAGES.map(link));
  show(title, name).focus();
  show(main, draw(new URLSearchParams(query)));
}

function onKey(event) {
  const isTyping =
    event.target.matches("input, select, textarea") || document.querySelector("dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input[type=search]")?.focus();
  } else if (/^\d$/.test(event.key)) {
    nav.children[KEYS.indexOf(event.key)]?.click();
  }
}

function showFrame({ name, role }) {
  const signOut = h("button.small", { onclick: () => session.end() }, "Sign out");
  const footer = h("footer", h("p", h("strong", name), ` · ${role}`), signOut);
  const content = h(".content", h("header.heading", title, health()), main);
  show(document.body, h(".frame", h("aside.rail", h("div", brand(), nav, footer)), content));
  document.addEventListener("keydown", onKey);
  openPage();
}

function showSignIn(error) {
  const signIn = ({ token }) => {
    session.begin(token.trim());
    start();
  };
  const help = "an operator can make you one, or run `fraudgate tokens create NAME`";
  const card = form(
    ".card.stack",
    signIn,
    brand(),
    error && failure(error.status === 401 ? new Error("that token is not valid") : error),
    field("Access token", { name: "token", type: "password", required: true }),
    h("button.primary", "Sign in"),
    h("small", prose(help)),
  );
  show(document.body, h("main.sign-in", card));
  card.token.focus();
}

async function start() {
  const linked = /^#token=(.+)/.exec(location.hash);
  if (linked) {
    session.begin(linked[1]);
    history.replaceState(null, "", "#/overview");
  }
  if (!session.token) return showSignIn();
  try {
    session.holder = await get("me");
  } catch (error) {
    return showSignIn(error);
  }
  showFrame(session.holder);
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) location.reload();
  else if (session.holder) openPage();
});
start();

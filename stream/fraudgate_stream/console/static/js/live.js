// Parts of a page that keep themselves up to date.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { failure } from "./parts/basics.js";

const reloads = new Set();
let latestPulse = { until: 0 };

/** An element that draws what `load` gives, again every few seconds and after any change. */
export function live(load, draw, seconds = 10) {
  const trouble = h("div");
  const content = h(".stack", h(".loading"));
  const element = h(".stack.live", trouble, content);
  let drawn, timer;
  let turn = 0;

  async function reload() {
    const mine = ++turn;
    clearTimeout(timer);
    try {
      const data = await load();
      if (mine !== turn) return;
      // Redrawing what has not changed would undo a selection or an open row.
      const text = JSON.stringify(data);
      if (text !== drawn) show(content, draw(data));
      drawn = text;
      show(trouble);
    } catch (error) {
      if (mine !== turn) return;
      show(trouble, failure(error));
      if (drawn === undefined) show(content);
    }
    content.classList.toggle("stale", trouble.hasChildNodes());
    timer = setTimeout(tick, seconds * 1000);
  }

  function tick() {
    if (!element.isConnected) reloads.delete(tick);
    else if (!document.hidden) reload();
  }

  reloads.add(tick);
  reload();
  return element;
}

export function reloadAll() {
  latestPulse = { until: 0 };
  for (const reload of reloads) reload();
}

/** The system's status, fetched once for all the parts that ask at about the same time. */
export function pulse() {
  if (Date.now() > latestPulse.until)
    latestPulse = { answer: get("pulse"), until: Date.now() + 900 };
  return latestPulse.answer;
}

document.addEventListener("visibilitychange", reloadAll);

// The states in which there is nothing to show: loading, empty and failed. And passing messages.

import { $, fill, h } from "./dom.js";
import { icon } from "./icons.js";

export const button = (text, onclick) => h("button", { type: "button", onclick }, text);

export const empty = (title, text, ...actions) =>
  h("div.notice", null, icon("empty"), h("h2", null, title), text && h("p", null, text), actions);

export const failed = (title, error, ...actions) =>
  h(
    "div.notice.failed",
    { role: "alert" },
    icon("warning"),
    h("h2", null, title),
    h("p", null, error.message),
    actions,
  );

export const problem = (text) => h("span.problem", { title: text }, icon("warning"), h("span", null, text));

export const skeleton = (count) =>
  h(
    "div.skeleton",
    { role: "status", "aria-label": "Loading" },
    Array.from({ length: count }, () => h("div")),
  );

export const waiting = (text, cancel) =>
  h("div.waiting", null, h("span.spinner"), h("span", null, text), cancel && button("Cancel", cancel));

let timer;

export function toast(text, { bad = false } = {}) {
  const box = fill($("toast"), text);
  box.classList.toggle("bad", bad);
  box.togglePopover(false); // Showing it anew lifts it above a dialog.
  box.togglePopover(true);
  clearTimeout(timer);
  timer = setTimeout(() => box.togglePopover(false), bad ? 8000 : 3000);
}

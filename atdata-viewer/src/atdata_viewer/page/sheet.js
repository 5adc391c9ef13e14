// The small dialog, for saving, for Python and for help.

import { $, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { button, toast } from "./notices.js";

export const closeButton = (onclick) =>
  h("button.quiet", { type: "button", "aria-label": "Close", title: "Close (Esc)", onclick }, icon("close"));

export function sheet(title, ...content) {
  const dialog = $("sheet");
  fill(
    dialog,
    h(
      "header",
      null,
      h("h2", { id: "sheet-title" }, title),
      closeButton(() => dialog.close()),
    ),
    h("div.body", null, content),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[autofocus]")?.focus();
}

export function code(text) {
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("Copied."),
      () => toast("The browser didn't allow that. Select the text to copy it.", { bad: true }),
    );
  return h("div.code", null, h("pre", { tabindex: 0 }, text), button("Copy", copy));
}

$("sheet").addEventListener("mousedown", ({ target }) => target === $("sheet") && target.close());

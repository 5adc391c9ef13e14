// A field of the open sample, with the means to change it.

import { detailed } from "./details.js";
import { fill, h, options } from "./dom.js";
import { change, editsOf } from "./edits.js";
import { icon } from "./icons.js";
import { inline } from "./values.js";

function labelEditor(name, cell, classes, apply) {
  const pairs = classes.map((text, label) => [String(label), text]);
  const { text, optional } = cell.editor;
  if (optional || cell.kind !== "label")
    pairs.push(cell.kind === "label" ? ["null", "None"] : [text, inline(cell)]);
  const onchange = ({ target }) => apply(target.value, true).then((done) => done || (target.value = text));
  return h("select", { "aria-label": name, "data-editor": name, onchange }, options(pairs, text));
}

function textEditor(name, { text, json, optional }, apply, close) {
  const long = text.length > 60 || /[\r\n]/.test(text);
  const box = h(long ? "textarea" : "input", {
    "aria-label": name,
    class: json && "data",
    rows: long && 6,
    spellcheck: "false",
  });
  box.value = text;
  const untouched = box.value;

  function onsubmit(event) {
    event.preventDefault();
    if (box.value === untouched) close();
    else apply(text.includes("\r\n") ? box.value.replaceAll("\n", "\r\n") : box.value, json);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
    if (event.key !== "Escape") return;
    event.preventDefault(); // The dialog stays open.
    close();
  }

  return h(
    "form.editor",
    { onsubmit, onkeydown },
    box,
    h(
      "div.actions",
      null,
      optional && h("button.quiet", { type: "button", onclick: () => apply("null", true) }, "Set to None"),
      h("button", { type: "button", onclick: close }, "Cancel"),
      h("button.primary", null, "Apply"),
    ),
  );
}

/** `stored` is the cell in the source. */
export function field(name, stored, place, type, classes) {
  const edit = editsOf(place.split, place.row).changes.get(name);
  const cell = edit?.cell ?? stored;
  const mistake = h("p.mistake", { role: "alert", hidden: true });
  const apply = (text, json) =>
    change(place.split, [place.row], { field: name, text, json }).then(
      () => true,
      (error) => (fill(mistake, error.message).hidden = false),
    );
  const chooses = classes && cell.editor?.json && ["label", "number", "none"].includes(cell.kind);
  const body = h(
    "div.value",
    null,
    chooses ? labelEditor(name, cell, classes, apply) : detailed(cell, place),
  );

  function close() {
    fill(body, detailed(cell, place));
    mistake.hidden = true;
    pencil.focus();
  }

  function open() {
    fill(body, textEditor(name, cell.editor, apply, close))
      .querySelector("input, textarea")
      .focus();
  }

  const pencil =
    cell.editor &&
    !chooses &&
    h(
      "button.quiet",
      { "aria-label": `Change ${name}`, title: "Change", "data-editor": name, onclick: open },
      icon("edit"),
    );
  return h(
    "section.field",
    { class: edit && "changed" },
    h("header", null, h("h3", null, h("bdi", null, name)), h("small.faint", null, type), pencil),
    body,
    edit && h("p.was.faint", null, `was ${inline(stored).slice(0, 200)}`),
    mistake,
  );
}

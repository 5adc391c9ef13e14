// Choosing several samples of a page, to label or drop them at once.

import { $, fill, h, options } from "./dom.js";
import { change, editsOf, toggleDrop } from "./edits.js";
import { icon } from "./icons.js";
import { toast } from "./notices.js";
import { currentSplit } from "./server.js";
import { number } from "./words.js";

export const selected = new Set();
let anchor;

const boxes = () => [...$("rows").querySelectorAll("input[data-select]")];
const rowOf = (box) => Number(box.dataset.select);

function labelChooser(split, field, classes) {
  const choose = ({ target }) =>
    change(split, [...selected], { field, text: target.value, json: true }).then(clearSelection, (error) =>
      toast(error.message, { bad: true }),
    );
  const pairs = classes.map((text, label) => [String(label), text]);
  return h(
    "select",
    { "aria-label": `Set ${field}`, onchange: choose },
    options([["", `Set ${field}…`], ...pairs], ""),
  );
}

function show() {
  for (const box of boxes()) box.checked = selected.has(rowOf(box));
  const all = $("all");
  if (all)
    Object.assign(all, {
      checked: selected.size === boxes().length,
      indeterminate: selected.size > 0 && selected.size < boxes().length,
    });
  $("selection").hidden = !selected.size;
  if (!selected.size) return;
  const { name, classes, types } = currentSplit();
  const single = classes.filter(([field]) => !/^(list|tuple|array)/.test(new Map(types).get(field) ?? ""));
  const dropped = [...selected].every((row) => editsOf(name, row).dropped);
  fill(
    $("selection"),
    h("b", null, `${number(selected.size)} selected`),
    single.slice(0, 3).map(([field, own]) => labelChooser(name, field, own)),
    h("button", { onclick: dropSelected }, icon(dropped ? "undo" : "drop"), dropped ? "Restore" : "Drop"),
    h("button.quiet", { "aria-label": "Clear the selection", onclick: clearSelection }, icon("close")),
  );
}

export function clearSelection() {
  selected.clear();
  anchor = undefined;
  show();
}

export const dropSelected = () => toggleDrop(currentSplit().name, [...selected]).then(clearSelection);

export function selectAll() {
  if (selected.size === boxes().length) return clearSelection();
  for (const box of boxes()) selected.add(rowOf(box));
  show();
}

/** With `range`, all rows from the one that was chosen before follow it. */
export function toggleSelected(row, range) {
  const rows = boxes().map(rowOf);
  const ends = [rows.indexOf(row), rows.indexOf(range && anchor !== undefined ? anchor : row)];
  const on = !selected.has(row);
  for (const own of rows.slice(Math.min(...ends), Math.max(...ends) + 1))
    selected[on ? "add" : "delete"](own);
  anchor = row;
  show();
}

export const checkbox = (row) =>
  h(
    "label.check",
    null,
    h("input", {
      type: "checkbox",
      tabindex: -1,
      "data-select": row,
      "aria-label": `Select row ${row}`,
      checked: selected.has(row),
      onclick: ({ shiftKey }) => toggleSelected(row, shiftKey),
    }),
  );

export const checkboxForAll = () =>
  h(
    "label.check",
    null,
    h("input", {
      id: "all",
      type: "checkbox",
      "aria-label": "Select all rows of this page",
      onclick: selectAll,
    }),
  );

// A page of samples, as a grid or as a table.

import { $, fill, h } from "./dom.js";
import { cellsOf, editsOf, onEdits } from "./edits.js";
import { icon } from "./icons.js";
import { problem } from "./notices.js";
import { picture } from "./pictures.js";
import { checkbox, checkboxForAll } from "./selection.js";
import { currentSplit } from "./server.js";
import { go, state } from "./state.js";
import { isSortable, sortBy } from "./toolbar.js";
import { brief } from "./values.js";
import { counted, number } from "./words.js";

const CAPTIONS = 2;
let drawn; // {page, layout, split}

const isVisual = (cell) => cell.kind === "picture" || cell.kind === "video";

function firstVisual({ cells, overlays }) {
  const masks = new Set(overlays.map(({ name }) => name));
  const found = cells.find(([name, cell]) => isVisual(cell) && !masks.has(name));
  return (
    found ?? cells.map(([name, cell]) => [name, cell.items?.[0] ?? {}]).find(([, cell]) => isVisual(cell))
  );
}

export function layoutFor({ rows }) {
  if (["grid", "table"].includes(state.layout)) return state.layout;
  if (rows.every(({ error }) => error)) return drawn?.layout ?? "table";
  return rows.some(firstVisual) ? "grid" : "table";
}

function attributes(sample) {
  const open = ({ target }) => {
    if (!target.closest("audio, .check, a, button") && getSelection().isCollapsed) go({ row: sample.row });
  };
  return { "data-row": sample.row, tabindex: -1, "aria-label": `Row ${sample.row}`, onclick: open };
}

function value(split, sample, name, cell) {
  const shown = brief(
    cell,
    { split, row: sample.row },
    sample.overlays.filter(({ of }) => of === name),
  );
  return editsOf(split, sample.row).changes.has(name)
    ? h("span.edited", { title: "Changed, not yet in the source" }, shown)
    : shown;
}

/** What was changed or sorted by comes first, and then labels. */
function captions(split, sample) {
  const { changes } = editsOf(split, sample.row);
  const cells = [...cellsOf(split, sample)];
  const isLabel = (cell) => (cell.items?.[0] ?? cell).kind === "label";
  const names = new Set(cells.filter(([, cell]) => cell.kind === "label").map(([, cell]) => cell.text));
  const rank = ([name, cell]) =>
    isLabel(cell) ? 0 : changes.has(name) || name === state.sort ? 1 : name === "path" ? 3 : 2;
  const small = ([name, cell]) =>
    isLabel(cell) || ((changes.has(name) || isSortable(cell)) && !names.has(cell.text));
  return cells
    .filter(small)
    .sort((a, b) => rank(a) - rank(b))
    .slice(0, CAPTIONS)
    .map(([name, cell]) =>
      h(
        "div.caption",
        { title: name },
        !isLabel(cell) && cell.kind !== "text" && h("span.faint", null, `${name} `),
        value(split, sample, name, cell),
      ),
    );
}

function card(split, sample) {
  const [name, cell] = firstVisual(sample) ?? [];
  const overlays = sample.overlays.filter(({ of }) => of === name);
  const face = sample.error
    ? problem(sample.error)
    : cell
      ? picture(cell, { split, row: sample.row }, overlays, "small")
      : h("span.faint", null, "No picture");
  return h(
    "li.card",
    attributes(sample),
    h("div.face", null, face, checkbox(sample.row), h("span.number", null, number(sample.row))),
    h("div.captions", null, captions(split, sample)),
  );
}

function columnsOf({ rows }) {
  const columns = new Map();
  for (const { cells } of rows) {
    for (const [name, cell] of cells)
      if ((columns.get(name)?.kind ?? "none") === "none") columns.set(name, cell);
  }
  return columns;
}

/** Keys that only repeat the rows' numbers are left out. */
const hasKeys = ({ rows }) =>
  rows.some(({ key, row }) => key !== null && key !== String(row).padStart(6, "0"));

function line(split, sample, columns, keyed) {
  const cells = cellsOf(split, sample);
  return h(
    "tr",
    attributes(sample),
    h("td.narrow", null, checkbox(sample.row)),
    h("td.narrow.numeric.faint", null, number(sample.row)),
    keyed && h("td.key", null, h("div.clamp", null, sample.key)),
    sample.error
      ? h("td", { colspan: Math.max(columns.size, 1) }, problem(sample.error))
      : [...columns].map(([name, first]) =>
          h("td", { class: classOf(first) }, cells.has(name) && value(split, sample, name, cells.get(name))),
        ),
  );
}

const classOf = (cell) => (cell.kind === "number" ? "numeric" : cell.long ? "long" : "");

function heading(name, cell, type) {
  const sorted = state.sort === name;
  const words = [h("bdi", null, name), sorted && icon("down"), type && h("small", null, type)];
  return h(
    "th",
    {
      scope: "col",
      class: classOf(cell),
      "aria-sort": sorted && (state.reverse ? "descending" : "ascending"),
    },
    isSortable(cell)
      ? h(
          "button",
          { title: `Sort by ${name}`, onclick: () => sortBy(name, sorted && !state.reverse) },
          words,
        )
      : h("div", null, words),
  );
}

function table(split, page) {
  const [columns, keyed, types] = [columnsOf(page), hasKeys(page), new Map(currentSplit().types)];
  const isLong = (cell) =>
    cell.kind === "chat" || cell.kind === "map" || (cell.kind === "text" && cell.length > 60);
  for (const { cells } of page.rows)
    for (const [name, cell] of cells)
      if (isLong(cell)) columns.set(name, { ...columns.get(name), long: true });
  const more = Math.max(...page.rows.map(({ fields, cells }) => fields - cells.length));
  drawn.line = (sample) => line(split, sample, columns, keyed);
  return h(
    "table",
    null,
    more > 0 && h("caption", null, `Open a sample to see its ${counted(more, "other field")}.`),
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        h("th.narrow", null, checkboxForAll()),
        h("th.narrow.numeric", { scope: "col" }, h("div", null, "row")),
        keyed && heading("__key__", { kind: "text" }),
        [...columns].map(([name, cell]) => heading(name, cell, types.get(name))),
      ),
    ),
    h("tbody", null, page.rows.map(drawn.line)),
  );
}

export const items = () => [...$("rows").querySelectorAll("[data-row]")];

/** One row at a time is a stop for the Tab key, and the arrows move among them. */
export function focusRow(item) {
  if (!item) return;
  for (const own of items()) own.tabIndex = own === item ? 0 : -1;
  item.focus();
}

function markEdits(rows) {
  for (const [at, item] of items().entries()) {
    const sample = drawn.page.rows[at];
    if (rows?.has(sample.row)) {
      if (drawn.layout === "grid") fill(item.querySelector(".captions"), captions(drawn.split, sample));
      else fill(item, [...drawn.line(sample).children]);
    }
    item.classList.toggle("dropped", editsOf(drawn.split, sample.row).dropped);
  }
}

export function drawRows(page, layout) {
  const split = currentSplit().name;
  const hadFocus = $("rows").contains(document.activeElement);
  drawn = { page, layout, split };
  fill(
    $("rows"),
    layout === "grid"
      ? h(
          "ul.grid",
          null,
          page.rows.map((sample) => card(split, sample)),
        )
      : table(split, page),
  );
  $("rows").scrollTop = 0;
  markEdits();
  items()[0].tabIndex = 0;
  if (hadFocus) focusRow(items()[0]);
}

onEdits((split, rows) => split === drawn?.split && markEdits(new Set(rows)));

// The controls above the rows: split, filter, order and layout.

import { $, fill, h, options, press } from "./dom.js";
import { hasEdits } from "./edits.js";
import { about, currentSplit } from "./server.js";
import { code, sheet } from "./sheet.js";
import { choice, go, state } from "./state.js";
import { number } from "./words.js";

const FACTS = {
  picture: ["width", "height", "bytes"],
  video: ["seconds", "width", "height", "bytes"],
  sound: ["seconds", "rate", "bytes"],
};
const sortable = new Set();
let python = "";
let applied; // The filter that the box was last given. Until that changes, what is typed there stays.

export const isSortable = (cell) =>
  ["number", "label", "word"].includes(cell.kind) || (cell.kind === "text" && !cell.words);

function* sortNames(name, cell) {
  if (isSortable(cell)) yield name;
  if (FACTS[cell.kind] && !cell.array) yield* FACTS[cell.kind].map((fact) => `${name}.${fact}`);
  if (cell.kind === "map") for (const [key, own] of cell.entries) if (isSortable(own)) yield `${name}.${key}`;
}

/** A filter that works on this dataset, as a hint of how to write one. */
function example(page) {
  const cells = [
    ...new Map(
      page.rows
        .flatMap((row) => row.cells)
        .filter(([name, cell]) => cell.kind !== "none" && /^[a-z_]\w{0,24}$/i.test(name)),
    ),
  ];
  const hints = cells.map(([name, cell]) => {
    if (cell.kind === "label") return `${name} = ${cell.number}`;
    if (cell.kind === "number" && Number.isFinite(Number(cell.text)))
      return `${name} >= ${Number(Number(cell.text).toPrecision(2))}`;
    if (cell.kind === "chat") return `len(${name}) > 2`;
    if (cell.kind === "text" && !cell.words) return `len(${name}) > 10`;
    return (
      FACTS[cell.kind] &&
      !cell.array &&
      (cell.kind === "picture" ? `${name}.width < 200` : `${name}.seconds > 1`)
    );
  });
  return hints.filter(Boolean).slice(0, 2).join(" AND ") || "__key__ LIKE '%7'";
}

export function showSplits() {
  const names = about.splits.map(({ name, rows }) => [
    name,
    rows === null ? name : `${name} · ${number(rows)}`,
  ]);
  fill($("split"), options(names, currentSplit()?.name));
}

export function showToolbar(page, layout) {
  if (page) {
    python = page.python;
    for (const row of page.rows)
      for (const [name, cell] of row.cells) for (const own of sortNames(name, cell)) sortable.add(own);
    $("where").placeholder ||= example(page);
    for (const own of $("layouts").children) press(own, own.dataset.layout === layout);
    $("overlays").hidden = !page.rows.some((row) => row.overlays.length);
  }
  if (applied !== state.where) {
    applied = state.where;
    showMistake(state.where, "");
  }
  const { seed, reverse } = choice();
  const names = [...new Set([...sortable, "__key__", state.sort].filter(Boolean))];
  showSplits();
  fill(
    $("sort"),
    options(
      [["", seed === null ? "Stored order" : "Shuffled"], ...names.map((name) => [name, `By ${name}`])],
      state.sort,
    ),
  );
  $("reverse").hidden = !state.sort;
  press($("reverse"), reverse);
  press($("shuffle"), seed !== null);
}

export function showMistake(where, message) {
  $("where").value = where;
  $("where").setAttribute("aria-invalid", Boolean(message));
  $("clear").hidden = !where;
  fill($("mistake"), message).hidden = !message;
}

export function filterBy(where) {
  showMistake(where, "");
  go({ where, page: "", row: "" });
}

export const sortBy = (sort, reverse = false) =>
  go({ sort, reverse: sort && reverse ? "1" : "", seed: "", page: "" });

export function toggleShuffle() {
  const seed = choice().seed === null ? Math.floor(Math.random() * 10000) : "";
  go({ seed, sort: "", reverse: "", page: "" });
}

$("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  filterBy($("where").value.trim());
});
$("clear").addEventListener("click", () => {
  filterBy("");
  $("where").focus();
});
$("split").addEventListener("change", ({ target }) => go({ split: target.value, page: "", row: "" }));
$("sort").addEventListener("change", ({ target }) => sortBy(target.value, state.reverse));
$("reverse").addEventListener("click", () => sortBy(state.sort, !state.reverse));
$("shuffle").addEventListener("click", toggleShuffle);
for (const own of $("layouts").children)
  own.addEventListener("click", () => go({ layout: own.dataset.layout }));
press($("overlays"), true);
$("overlays").addEventListener("click", () => press($("overlays"), !$("rows").classList.toggle("plain")));
$("python").addEventListener("click", () =>
  sheet(
    "This view in Python",
    code(python),
    hasEdits() &&
      h("p.faint", null, "Your corrections are not part of it. Save them, and load the result by its name."),
  ),
);

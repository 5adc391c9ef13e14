// The keyboard.

import { cancel } from "./browse.js";
import { $, h } from "./dom.js";
import { toggleDrop, undo } from "./edits.js";
import { turn } from "./pager.js";
import { focusRow, items } from "./rows.js";
import { dropOpen, step } from "./sample.js";
import { showSaving } from "./saving.js";
import { clearSelection, dropSelected, selectAll, selected, toggleSelected } from "./selection.js";
import { currentSplit } from "./server.js";
import { sheet } from "./sheet.js";
import { go } from "./state.js";
import { toggleShuffle } from "./toolbar.js";

const HELP = [
  [["/"], "Filter"],
  [["G"], "Go to a row or a key"],
  [["[", "]"], "Previous and next page"],
  [["S"], "Shuffle"],
  [["←", "↑", "↓", "→"], "Move among the samples"],
  [["Enter"], "Open a sample"],
  [["Space"], "Select it; with Shift, a range"],
  [["A"], "Select the page"],
  [["D"], "Drop or restore"],
  [["Ctrl+Z"], "Undo"],
  [["Ctrl+S"], "Save"],
  [["Esc"], "Close, or cancel a query"],
];

const showHelp = () =>
  sheet(
    "Keyboard",
    h(
      "dl.keys",
      null,
      HELP.map(([keys, words]) => [
        h("dt", null, words),
        h(
          "dd",
          null,
          keys.map((key) => h("kbd", null, key)),
        ),
      ]),
    ),
  );

function move(item, across, down) {
  const all = items();
  const columns = all.filter((own) => own.offsetTop === all[0].offsetTop).length;
  focusRow(item ? all[all.indexOf(item) + across + down * columns] : all[0]);
}

function inRows({ target, shiftKey }) {
  const item = target.closest("[data-row]");
  const row = item && Number(item.dataset.row);
  const moves = (item || target === document.body) && {
    ArrowLeft: () => move(item, -1, 0),
    ArrowRight: () => move(item, 1, 0),
    ArrowUp: () => move(item, 0, -1),
    ArrowDown: () => move(item, 0, 1),
  };
  return {
    "/": () => $("where").select(),
    g: () => $("target").select(),
    "[": () => turn(-1),
    "]": () => turn(1),
    s: toggleShuffle,
    a: selectAll,
    d: () => (selected.size ? dropSelected() : item && toggleDrop(currentSplit().name, [row])),
    ...moves,
    ...(item && { Enter: () => go({ row }), " ": () => toggleSelected(row, shiftKey) }),
  };
}

function actionFor(event) {
  const { target } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const typing = target.matches("input:not([type=checkbox]), textarea");
  if ($("sheet").open || event.defaultPrevented) return undefined;
  // Some keyboards need AltGr for a bracket, which Windows reports as Ctrl and Alt.
  if ((event.ctrlKey || event.metaKey) && !event.altKey)
    return { s: showSaving, z: !typing && !event.shiftKey && undo }[key];
  if (key === "Escape") return !$("sample").open && (() => (cancel(), clearSelection()));
  if (typing || target.matches("select, audio, video") || (event.altKey && !"[]".includes(key)))
    return undefined;
  if (key === "?") return showHelp;
  if ($("sample").open) return { ArrowLeft: () => step(-1), ArrowRight: () => step(1), d: dropOpen }[key];
  return !$("browse").hidden && inRows(event)[key];
}

addEventListener("keydown", (event) => {
  const action = event.key && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
$("help").addEventListener("click", showHelp);

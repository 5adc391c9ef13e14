// Keeps the page of rows in step with the URL.

import { $, fill } from "./dom.js";
import { button, empty, failed, skeleton, waiting } from "./notices.js";
import { PAGE, showPager, startOfPage } from "./pager.js";
import { afterPictures } from "./pictures.js";
import { drawRows, layoutFor } from "./rows.js";
import { showSample } from "./sample.js";
import { clearSelection } from "./selection.js";
import { about, ask, currentSplit, Latest, wasCancelled } from "./server.js";
import { choice, go, state } from "./state.js";
import { holdStatistics, showStatistics } from "./statistics.js";
import { showMistake, showToolbar } from "./toolbar.js";
import { counted } from "./words.js";

const request = new Latest();
const PATIENCE = 400;
let wanted; // The question that was asked last.
let shown; // The last that was answered: {question, state, page, layout}.
let timer;
let warmed;

function setState(name) {
  $("rows").dataset.state = name;
  $("rows").setAttribute("aria-busy", name === "loading");
  clearTimeout(timer);
  $("working").hidden = true;
  if (name === "loading") timer = setTimeout(showWorking, PATIENCE);
}

function showWorking() {
  const sorts = state.sort && state.where === shown?.state.where;
  fill($("working"), waiting(sorts ? "Sorting…" : state.where ? "Filtering…" : "Reading…", cancel)).hidden =
    false;
}

function retry() {
  wanted = undefined;
  showBrowse();
}

const showAll = () =>
  button("Show all rows", () => go({ where: "", sort: "", reverse: "", seed: "", page: "", row: "" }));

function showNotice(notice) {
  shown = undefined;
  setState("failed");
  fill($("rows"), notice);
  showPager(undefined);
  holdStatistics({ clear: true });
}

/** Go back to the rows that are still on the screen. */
function goBack() {
  const { split, where, sort, reverse, seed, page } = shown.state;
  go({ split, where, sort, reverse, seed, page }, { replace: true });
}

export function cancel() {
  if ($("rows").dataset.state !== "loading") return;
  request.cancel();
  if (shown) goBack();
  else showNotice(empty("Cancelled", "", button("Try again", retry), state.where && showAll()));
}

function emptyPage({ total, all }) {
  if (startOfPage() && total !== 0) {
    return empty(
      "This page is past the end",
      "",
      button("Go to the first page", () => go({ page: "" })),
    );
  }
  if (!state.where) return empty("This split has no samples");
  return empty(
    "No row matches",
    all === null ? "" : `The filter keeps none of ${counted(all, "row")}.`,
    showAll(),
  );
}

function draw() {
  const { page } = shown;
  const layout = layoutFor(page);
  showToolbar(page, layout);
  if (layout !== shown.layout) {
    shown.layout = layout;
    if (page.rows.length) drawRows(page, layout);
    else fill($("rows"), emptyPage(page));
  }
  setState("ready");
  showPager(page);
  showSample(page);
  showStatistics();
}

async function load(values, question) {
  const asked = { ...state };
  setState("loading");
  holdStatistics();
  if (!shown) fill($("rows"), skeleton(12));
  try {
    const page = await request.ask("rows", values);
    shown = { question, state: asked, page };
  } catch (error) {
    if (wasCancelled(error)) return;
    if (!error.filter)
      showNotice(
        failed(
          "These rows can't be shown",
          error,
          button("Try again", retry),
          (state.where || state.sort || state.seed) && showAll(),
        ),
      );
    else if (shown && shown.state.split === asked.split) goBack();
    else
      showNotice(empty("The filter can't be used", "Correct it in the box above, or clear it.", showAll()));
    if (error.filter) showMistake(asked.where, error.message);
    return;
  }
  clearSelection();
  draw();
  warmed ??= afterPictures()
    .then(() => ask("warm"))
    .catch(() => {}); // A query will show what is wrong.
}

export function showBrowse() {
  const split = currentSplit();
  showToolbar();
  if (!split) {
    request.cancel();
    wanted = undefined;
    const error = new Error(`The splits are: ${about.splits.map(({ name }) => name).join(", ")}.`);
    return showNotice(
      failed(
        `There is no split “${state.split}”`,
        error,
        button("Show the first", () => go({ split: "" })),
      ),
    );
  }
  const values = { split: split.name, choice: choice(), start: startOfPage(), count: PAGE };
  const question = JSON.stringify(values);
  const isNew = question !== wanted;
  wanted = question;
  if (question === shown?.question) {
    request.cancel();
    draw();
  } else if (isNew) load(values, question);
}

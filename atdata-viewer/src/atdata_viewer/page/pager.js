// The bar below the rows: where we are, pages, and the jump to a row or a key.

import { $, fill, h } from "./dom.js";
import { button, problem, toast } from "./notices.js";
import { afterPictures } from "./pictures.js";
import { currentSplit, Latest, wasCancelled } from "./server.js";
import { choice, go, state, whole } from "./state.js";
import { showSplits } from "./toolbar.js";
import { number } from "./words.js";

export const PAGE = 50;
const counting = new Latest();
const finding = new Latest();
let shown;
let counted; // The split that is being counted.

const pageNumber = () => Math.max(whole(state.page) ?? 1, 1);
const pageAt = (position) => (position < PAGE ? "" : Math.floor(position / PAGE) + 1);
export const startOfPage = () => (pageNumber() - 1) * PAGE;

/** Turn the page, and say whether there was one. */
export function turn(step, options = {}) {
  if (step < 0 ? pageNumber() === 1 : !shown?.more) return false;
  go({ page: pageAt(startOfPage() + step * PAGE) }, options);
  return true;
}

/** Other programs' shards are shown first, and counted then. */
async function count(split) {
  counted = split;
  showPager(shown);
  await afterPictures();
  try {
    Object.assign(split, await counting.ask("length", { split: split.name }));
  } catch (error) {
    if (wasCancelled(error)) return;
    split.damage = error.message;
  }
  counted = undefined;
  showSplits();
  showPager(shown);
}

export function showPager(page) {
  const split = currentSplit();
  shown = page;
  if (page && page.all !== null && split.rows === null) {
    split.rows = page.all;
    showSplits();
  }
  if (page && split.rows === null && !split.costly && !split.damage && counted !== split) return count(split);
  const total = page && (page.total ?? split.rows);
  const pages = Number.isInteger(total) && Math.max(Math.ceil(total / PAGE), 1);
  const range = page?.rows.length
    ? `${number(startOfPage() + 1)}–${number(startOfPage() + page.rows.length)}`
    : "0";
  fill(
    $("range"),
    page && [
      h("b", null, range),
      pages
        ? ` of ${number(total)}`
        : counted === split
          ? h("span.faint", null, " · counting…")
          : !split.damage && button("Count all", () => count(split)),
      state.where &&
        split.rows !== null &&
        h("span.faint.wide", null, ` · filtered from ${number(split.rows)}`),
      split.damage && problem(split.damage),
    ],
  );
  fill($("last"), pages && `/ ${number(pages)}`);
  Object.assign($("page"), { value: pageNumber(), max: pages || "" });
  $("page").style.setProperty("--digits", String(pages || 9999).length);
  $("previous").disabled = pageNumber() === 1;
  $("next").disabled = !page?.more;
}

async function jump(text, byKey) {
  const row = byKey ? null : whole(text.trim().replaceAll(",", ""));
  $("jump").setAttribute("aria-busy", true);
  try {
    const found = await finding.ask("find", { split: currentSplit().name, choice: choice(), row, key: text });
    if (found.position === null) toast("The filter leaves this sample out.");
    go({ row: found.row, page: found.position === null ? state.page : pageAt(found.position) });
  } catch (error) {
    if (!wasCancelled(error)) toast(error.message, { bad: true });
  }
  $("jump").removeAttribute("aria-busy");
}

$("previous").addEventListener("click", () => turn(-1));
$("next").addEventListener("click", () => turn(1));
$("pages").addEventListener("submit", (event) => {
  event.preventDefault();
  const wanted = Math.min(Math.max(whole($("page").value) ?? 1, 1), Number($("page").max) || Infinity);
  go({ page: pageAt((wanted - 1) * PAGE) });
});
$("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  if ($("target").value) jump($("target").value, $("jump-by").value === "key");
});
$("target").addEventListener("keydown", ({ key }) => key === "Escape" && finding.cancel());

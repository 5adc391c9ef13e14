// One sample, with all its fields, in a dialog over the rows.

import { facts, pieces } from "./details.js";
import { $, fill, h, options } from "./dom.js";
import { field } from "./editors.js";
import { editsOf, onEdits, toggleDrop } from "./edits.js";
import { icon } from "./icons.js";
import { button, failed, skeleton, toast } from "./notices.js";
import { turn } from "./pager.js";
import { boxReadings, isSized, picture, player } from "./pictures.js";
import { focusRow, items } from "./rows.js";
import { currentSplit, Latest, wasCancelled } from "./server.js";
import { closeButton } from "./sheet.js";
import { go, state, whole } from "./state.js";
import { number } from "./words.js";

const dialog = $("sample");
const request = new Latest();
const overlaysRequest = new Latest();
const hiddenOverlays = new Set();
let page; // The rows behind the dialog.
let place; // The sample that is open: {split, row}.
let sample;
let entering; // 1 or -1, while a step waits for the next page.

const close = () => go({ row: "" });
const position = () => page.rows.findIndex(({ row }) => row === place.row);

export function step(by) {
  if (entering || position() < 0) return;
  const next = page.rows[position() + by];
  if (next) go({ row: next.row }, { replace: true });
  else if (turn(by, { replace: true })) entering = by;
}

export const dropOpen = () => toggleDrop(place.split, [place.row]);

function header() {
  const { dropped } = editsOf(place.split, place.row);
  const arrow = (by, name, words) =>
    h(
      "button.quiet",
      {
        "aria-label": words,
        title: words,
        "data-editor": ` ${name}`,
        disabled: position() < 0,
        onclick: () => step(by),
      },
      icon(name),
    );
  return h(
    "header",
    null,
    arrow(-1, "left", "Previous sample"),
    arrow(1, "right", "Next sample"),
    h("h2", null, `Row ${number(place.row)}`),
    h("bdi.key.faint", { title: "Its key" }, sample?.key),
    dropped && h("span.tag.bad", null, "Dropped"),
    h(
      "button",
      { title: `${dropped ? "Restore" : "Drop"} (D)`, "data-editor": " drop", onclick: dropOpen },
      icon(dropped ? "undo" : "drop"),
      dropped ? "Restore" : "Drop",
    ),
    closeButton(close),
  );
}

function figure(name, cell) {
  if (cell.kind === "video")
    return h(
      "figure",
      null,
      player(cell, place, true),
      h("figcaption", null, h("b", null, name), facts(cell, place)),
    );
  const overlays = sample.overlays.filter(({ of }) => of === name);
  const frame = h("div");
  const draw = () =>
    fill(
      frame,
      picture(
        cell,
        place,
        overlays.filter((own) => !hiddenOverlays.has(own.name)),
        "large",
      ),
    );
  const controls = overlays.map((own) => [
    h(
      "label",
      null,
      h("input", {
        type: "checkbox",
        checked: !hiddenOverlays.has(own.name),
        onchange({ target }) {
          hiddenOverlays[target.checked ? "delete" : "add"](own.name);
          draw();
        },
      }),
      h("bdi", null, own.name),
    ),
    own.guessed &&
      h(
        "select",
        {
          "aria-label": `What the numbers of ${own.name} are`,
          onchange({ target }) {
            boxReadings.set(own.name, target.value === "sized");
            draw();
          },
        },
        options(
          [
            ["corners", "x0, y0, x1, y1"],
            ["sized", "x, y, width, height"],
          ],
          isSized(own) ? "sized" : "corners",
        ),
      ),
  ]);
  return h(
    "figure.still",
    null,
    draw(),
    h("figcaption", null, h("b", null, name), facts(cell, place)),
    controls.length > 0 && h("div.layers", null, controls),
  );
}

const isStaged = ([name, cell]) =>
  ["picture", "video"].includes(cell.kind) && !sample.overlays.some((own) => own.name === name);

function fields() {
  const [types, classes] = [new Map(currentSplit().types), new Map(currentSplit().classes)];
  return [
    sample.pieces?.length > 0 &&
      h("section.field", null, h("header", null, h("h3", null, "Documents")), pieces(sample.pieces)),
    sample.cells
      .filter((pair) => !isStaged(pair))
      .map(([name, cell]) => field(name, cell, place, types.get(name), classes.get(name))),
  ];
}

/** Draw anew, and give the focus back to the control that had it. */
function keepingFocus(draw) {
  const active = document.activeElement;
  const name = (active.closest(".field")?.querySelector("[data-editor]") ?? active).dataset?.editor;
  draw();
  const again = [...dialog.querySelectorAll("[data-editor]")].find((own) => own.dataset.editor === name);
  if (!$("sheet").open) (again ?? dialog).focus();
}

function body() {
  if (sample.error) return failed("This sample is damaged", { message: sample.error });
  const staged = sample.cells.filter(isStaged);
  return h(
    "div.body",
    { class: staged.length > 0 && "staged" },
    staged.length > 0 &&
      h(
        "div.stage",
        null,
        staged.map(([name, cell]) => figure(name, cell)),
      ),
    h("div.fields", null, fields()),
  );
}

/** Draw the boxes and points as they have been edited. A video is left to play. */
async function redrawOverlays() {
  const [asked, stills] = [sample, sample.cells.filter(isStaged).filter(([, cell]) => cell.kind !== "video")];
  if (stills.length === 0) return;
  const changes = [...editsOf(place.split, place.row).changes.values()].map(({ change }) => change);
  try {
    const { overlays } = await overlaysRequest.ask("overlays", { ...place, changes });
    if (sample !== asked || JSON.stringify(overlays) === JSON.stringify(sample.overlays)) return;
    sample.overlays = overlays;
    dialog.querySelectorAll("figure.still").forEach((old, at) => old.replaceWith(figure(...stills[at])));
  } catch (error) {
    if (!wasCancelled(error)) toast(error.message, { bad: true });
  }
}

async function load() {
  dialog.dataset.state = "loading";
  let content;
  try {
    sample = undefined;
    sample = await request.ask("sample", place);
    content = body();
  } catch (error) {
    if (wasCancelled(error)) return;
    content = failed("This sample can't be shown", error, button("Try again", load));
  }
  dialog.dataset.state = "ready";
  keepingFocus(() => fill(dialog, header(), content));
  if (sample && editsOf(place.split, place.row).changes.size > 0) redrawOverlays();
}

export function hideSample() {
  const row = place?.row;
  place = sample = entering = undefined;
  request.cancel();
  fill(dialog).close(); // Removing a player stops it.
  if (row !== undefined) focusRow(items().find((item) => Number(item.dataset.row) === row));
}

export function showSample(behind) {
  const turned = entering && behind !== page && behind.rows.at(entering > 0 ? 0 : -1);
  page = behind;
  entering = undefined;
  if (turned) return go({ row: turned.row }, { replace: true });
  const wanted = { split: currentSplit().name, row: whole(state.row) };
  if (wanted.row === null) return hideSample();
  if (wanted.row === place?.row && wanted.split === place.split) return;
  place = wanted;
  if (!dialog.open) {
    fill(dialog, header(), skeleton(4)).showModal();
    dialog.focus();
  }
  load();
}

onEdits((split, rows) => {
  if (!sample || split !== place.split || !rows.includes(place.row)) return;
  keepingFocus(() => {
    dialog.firstChild.replaceWith(header());
    if (!sample.error) fill(dialog.querySelector(".fields"), fields());
  });
  redrawOverlays();
});
dialog.addEventListener("close", () => state.row && !dialog.open && close());
dialog.addEventListener("mousedown", ({ target }) => target === dialog && close());

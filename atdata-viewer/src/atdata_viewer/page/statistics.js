// The panel beside the rows: each field's values, for the rows that are filtered.

import { $, fill, h, press } from "./dom.js";
import { hasEdits, onEdits } from "./edits.js";
import { button, empty, failed, skeleton, waiting } from "./notices.js";
import { afterPictures } from "./pictures.js";
import { currentSplit, Latest, wasCancelled } from "./server.js";
import { state } from "./state.js";
import { filterBy } from "./toolbar.js";
import { counted, hueOf, number, share } from "./words.js";

const panel = $("statistics");
const request = new Latest();
const narrow = matchMedia("(max-width: 860px)");
const FIRST_VALUES = 8;
let open = !narrow.matches;
let asked; // The split and the filter that the panel is about.
let ready = false; // Whether their rows are on the screen.

const subject = () => JSON.stringify([currentSplit()?.name, state.where]);

function narrowBy(where) {
  const earlier = /\bor\b/i.test(state.where) ? `(${state.where})` : state.where;
  if (state.where === where || state.where.endsWith(` AND ${where}`)) return;
  filterBy(!earlier ? where : earlier.includes("--") ? `${where} AND ${earlier}` : `${earlier} AND ${where}`);
  if (narrow.matches) toggle();
}

function bar(selector, { text, rows, where }, attributes, ...children) {
  const words = `${text}: ${counted(rows, "row")}`;
  const usable = Boolean(where && rows);
  return h(
    selector,
    {
      type: "button",
      title: words,
      "aria-label": words,
      "aria-disabled": !usable && "true",
      tabindex: !usable && -1,
      onclick: () => usable && narrowBy(where),
      ...attributes,
    },
    children,
  );
}

function valueBar(value, most, total, kind = "") {
  const style = {
    "--share": `${(100 * value.rows) / most}%`,
    "--hue": Number.isInteger(value.number) ? hueOf(value.number) : "",
  };
  return bar(
    "button.value-bar",
    value,
    { style, class: kind },
    h("bdi", { class: !value.text && "none" }, value.text || "empty"),
    Number.isInteger(value.number) && h("small.faint", { title: "Its number, for filters" }, value.number),
    h("span.count", null, number(value.rows)),
    h("span.share.faint", null, share(value.rows, total)),
  );
}

function values(field, total) {
  const most = Math.max(...field.values.map(({ rows }) => rows));
  const bars = field.values.map((value) => valueBar(value, most, total));
  const shown = bars.length > FIRST_VALUES + 2 ? FIRST_VALUES : bars.length;
  const rest =
    field.different > bars.length &&
    h("p.faint", null, `and ${counted(field.different - bars.length, "rarer value")}`);
  const more = h(
    "button.more",
    {
      onclick() {
        more.replaceWith(...bars.slice(shown), rest || "");
        bars[shown].focus();
      },
    },
    `Show ${number(bars.length - shown)} more`,
  );
  return [bars.slice(0, shown), shown < bars.length && more];
}

function histogram({ bins, range, mean }) {
  const most = Math.max(...bins.map(({ rows }) => rows));
  const axis = h("div.axis.faint");
  const showRange = () =>
    fill(axis, h("span", null, range[0]), mean && h("span", null, `mean ${mean}`), h("span", null, range[1]));
  const column = (bin) => {
    const point = () => fill(axis, h("span", null, bin.text), h("b", null, counted(bin.rows, "row")));
    const style = { "--share": bin.rows ? `max(2px, ${(100 * bin.rows) / most}%)` : "0px" };
    return bar("button.bin", bin, { style, onpointerenter: point, onfocus: point });
  };
  return [
    h("div.histogram", { onpointerleave: showRange, onfocusout: showRange }, bins.map(column)),
    showRange(),
  ];
}

const isConstant = (field, total) => field.values?.length === 1 && field.values[0].rows === total;

function section(field, total, above) {
  const name = above ? field.name.slice(above.length + 1) : field.name;
  const only = above && isConstant(field, total) && field.values[0].text;
  const notes = [
    field.copies > 0 && counted(field.copies, "exact copy", "exact copies"),
    field.damaged > 0 && !above && counted(field.damaged, "damaged value"),
  ];
  return h(
    above ? "section.detail" : "section.statistic",
    { "aria-label": field.name },
    h(
      "header",
      null,
      h(above ? "h4" : "h3", null, h("bdi", null, name)),
      h("small.faint", null, only ? `all ${only}` : !above && field.type),
    ),
    !only &&
      (field.bins
        ? histogram(field)
        : field.values
          ? values(field, total)
          : field.range && h("p.faint", null, field.range.join(" to "))),
    field.missing && valueBar({ text: "missing", ...field.missing }, total, total, "missing"),
    notes.filter(Boolean).map((note) => h("p.note", null, note)),
    field.details
      .toSorted((a, b) => isConstant(b, total) - isConstant(a, total))
      .map((own) => section(own, total, field.name)),
  );
}

function show(name, ...content) {
  fill(panel, content).dataset.state = name;
}

function draw({ rows, fields, copies }) {
  show(
    "ready",
    h(
      "header",
      null,
      h("h2", null, "Statistics"),
      h("span.faint", null, counted(rows, state.where ? "matching row" : "row")),
    ),
    h(
      "p.note",
      { id: "without-edits", hidden: !hasEdits() },
      "Statistics and filters see the source, without your edits.",
    ),
    rows > 0 && fields.map((field) => section(field, rows)),
    rows > 0 &&
      !copies &&
      h(
        "div.statistic",
        null,
        button("Find copies and repeated texts", () => load(true)),
      ),
  );
}

const offer = (title, text) =>
  show(
    "idle",
    empty(
      title,
      text,
      button("Work them out", () => load()),
    ),
  );

async function load(copies = false) {
  const mine = subject();
  const cancel = () => {
    request.cancel();
    offer("Statistics cancelled");
  };
  show("loading", h("header", null, waiting("Describing…", cancel)), skeleton(4));
  await afterPictures();
  if (asked !== mine || panel.dataset.state !== "loading") return;
  try {
    draw(await request.ask("statistics", { split: currentSplit().name, where: state.where, copies }));
  } catch (error) {
    if (!wasCancelled(error))
      show(
        "failed",
        failed(
          "No statistics",
          error,
          button("Try again", () => load(copies)),
        ),
      );
  }
}

/** Other rows are on their way. Work on the earlier ones stops, so that they come sooner. */
export function holdStatistics({ clear = false } = {}) {
  ready = false;
  if (asked === subject() && !clear) return;
  asked = undefined;
  request.cancel();
  if (clear) show("idle");
  else if (["ready", "stale"].includes(panel.dataset.state)) panel.dataset.state = "stale";
  else show("stale", skeleton(4));
}

export function showStatistics() {
  ready = true;
  if (!open || asked === subject()) return;
  asked = subject();
  if (currentSplit().costly)
    offer("Statistics", "These files are remote, and describing them may download all of them.");
  else load();
}

function place() {
  panel.hidden = !open;
  press($("panel"), open);
}

function toggle() {
  open = !open;
  place();
  if (ready) showStatistics();
}

place();
$("panel").addEventListener("click", toggle);
narrow.addEventListener("change", () => open === narrow.matches && toggle());
onEdits(() => $("without-edits")?.toggleAttribute("hidden", !hasEdits()));

// A value in a few lines, for a table or a caption.

import { h } from "./dom.js";
import { problem } from "./notices.js";
import { picture, player } from "./pictures.js";
import { counted, hueOf } from "./words.js";

const TURNS = 3;

export const chip = (cell) =>
  h(
    "span.chip",
    { style: { "--hue": hueOf(cell.number) }, title: `Class ${cell.number}` },
    h("bdi", null, cell.text),
  );

/** Any value as one line of text. */
export function inline(cell) {
  const rest = cell.stop < cell.length ? ["…"] : [];
  switch (cell.kind) {
    case "none":
      return "None";
    case "text":
      return JSON.stringify(cell.text) + rest.join("");
    case "list":
      return `[${[...cell.items.map(inline), ...rest].join(", ")}]`;
    case "map":
      return `{${[...cell.entries.map(([name, own]) => `${name}: ${inline(own)}`), ...rest].join(", ")}}`;
    case "chat":
      return `<${counted(cell.length, "turn")}>`;
    default:
      return cell.words ? `<${cell.words}>` : cell.text;
  }
}

export const arrayFacts = (cell) =>
  h(
    "div",
    null,
    h("code", null, cell.words),
    h("span.faint", null, cell.range && ` ${cell.range}`, cell.gaps > 0 && ` · ${counted(cell.gaps, "NaN")}`),
  );

function chat({ items, length }) {
  const said = ({ content, entries }) =>
    content?.kind === "text" ? content.text : inline(content ?? { kind: "map", entries });
  return h(
    "div.turns",
    null,
    items
      .slice(0, TURNS)
      .map((turn) => [h("span.role", null, turn.role), h("div.clamp", { dir: "auto" }, said(turn))]),
    length > TURNS && [h("span"), h("span.faint", null, counted(length - TURNS, "more turn"))],
  );
}

function list(cell, place) {
  const all = (...kinds) => cell.items.length > 0 && cell.items.every(({ kind }) => kinds.includes(kind));
  const more = (shown) => cell.length > shown && h("span.faint", null, `+${cell.length - shown}`);
  if (all("label")) return h("span.several", null, cell.items.map(chip), more(cell.stop));
  if (all("picture", "video"))
    return h(
      "div.several",
      null,
      cell.items.slice(0, 3).map((own) => picture(own, place, [], "small")),
      more(3),
    );
  return h(
    "div.clamp.data",
    null,
    inline(cell),
    cell.stop < cell.length && h("span.faint", null, ` ${counted(cell.length, "item")}`),
  );
}

export function brief(cell, place, overlays = []) {
  switch (cell.kind) {
    case "none":
      return h("span.none", null, "None");
    case "error":
      return problem(cell.text);
    case "label":
      return chip(cell);
    case "number":
    case "word":
      return h("span.word", null, cell.text);
    case "text":
      return cell.length
        ? h("div.clamp", { dir: "auto" }, cell.text, cell.stop < cell.length && "…")
        : h("span.none", null, "empty");
    case "picture":
    case "video":
      return picture(cell, place, overlays, "small");
    case "sound":
      return h("div", null, player(cell, place, false), h("small.faint", null, cell.words));
    case "array":
      return h("div.array", null, arrayFacts(cell), h("div.data.faint.line", null, cell.text));
    case "bytes":
      return h(
        "div.array",
        null,
        h("span.word", null, cell.words),
        h("div.data.faint.line", null, cell.text),
      );
    case "chat":
      return chat(cell);
    case "list":
      return list(cell, place);
    default:
      return h("div.clamp.data", null, inline(cell));
  }
}

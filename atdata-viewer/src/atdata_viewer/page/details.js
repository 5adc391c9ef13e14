// A value in full. Long texts and nested values fold, and their rest is fetched when it is asked for.

import { fill, h } from "./dom.js";
import { button, toast } from "./notices.js";
import { picture, player } from "./pictures.js";
import { ask, mediaUrl } from "./server.js";
import { arrayFacts, brief, chip, inline } from "./values.js";
import { counted, hueOf, number } from "./words.js";

const FOLDED = { characters: 700, lines: 10 };
const OPEN_ITEMS = 12;
const OURS = ["user", "human"];

export const facts = (cell, place) =>
  h(
    "div.facts",
    null,
    cell.text === undefined ? h("span.faint", null, cell.words) : arrayFacts(cell),
    h("a", { href: mediaUrl(place, cell.path, "file"), download: true }, "Download"),
  );

/** Put `draw(cell)` into `box`, with a button for what the server left out. Returns a function that gets it. */
function extend(box, cell, place, noun, draw) {
  box.append(...draw(cell));
  if (cell.stop >= cell.length) return undefined;
  const more = button(`Show more of ${counted(cell.length, noun)}`, async () => {
    more.disabled = true;
    try {
      const rest = await ask("value", { ...place, path: cell.path, start: cell.stop });
      more.remove();
      extend(box, rest, place, noun, draw);
    } catch (error) {
      more.disabled = false;
      toast(error.message, { bad: true });
    }
  });
  more.className = "more";
  box.append(more);
  return () => more.isConnected && more.click();
}

function text(cell, place) {
  if (!cell.length) return brief(cell);
  const box = h("div.text", { dir: "auto" });
  extend(box, cell, place, "character", (own) => [own.text]);
  if (cell.text.length <= FOLDED.characters && cell.text.split("\n").length <= FOLDED.lines) return box;
  const unfold = `Unfold ${counted(cell.length, "character")}`;
  const toggle = h(
    "button.more",
    {
      "aria-expanded": "false",
      onclick() {
        const folded = box.classList.toggle("folded");
        fill(toggle, folded ? unfold : "Fold").setAttribute("aria-expanded", !folded);
      },
    },
    unfold,
  );
  box.classList.add("folded");
  return h("div", null, box, toggle);
}

const pair = (name, cell, place) => [
  h("dt", null, h("bdi", null, name)),
  h("dd", null, detailed(cell, place, 1)),
];

function nested(cell, place, depth) {
  const isMap = cell.kind === "map";
  const isShort =
    !isMap &&
    cell.stop === cell.length &&
    cell.items.every(({ kind }) => ["number", "word", "none"].includes(kind));
  if (!cell.length || (isShort && cell.length <= OPEN_ITEMS)) return h("div.data", null, inline(cell));
  const numbers = !isMap && cell.items.length > 0 && cell.items.every(({ kind }) => kind === "number");
  const labels = !isMap && cell.items.length > 0 && cell.items.every(({ kind }) => kind === "label");
  const body = h(labels ? "div.several" : numbers ? "div.data.numbers" : "dl.pairs");
  const fetchRest = extend(body, cell, place, "item", (own) => {
    if (labels || numbers)
      return own.items.map((item) => (item.kind === "label" ? chip(item) : h("span", null, inline(item))));
    const entries =
      own.entries ?? own.items.map((item, at) => [String(own.stop - own.items.length + at), item]);
    return entries.flatMap(([name, item]) => pair(name, item, place));
  });
  if (labels) return body;
  const ontoggle = ({ target }) => target.open && !cell.stop && fetchRest();
  return h(
    "details",
    { open: !depth && cell.length <= OPEN_ITEMS, ontoggle },
    h(
      "summary",
      null,
      h("span.faint", null, counted(cell.length, isMap ? "field" : "item")),
      h("span.data.preview", null, inline(cell)),
    ),
    body,
  );
}

function chat(cell, place) {
  // Content may be a list of parts, each with a type and a text or a picture.
  const part = (own) =>
    own.entries?.find(
      ([name, value]) => name !== "type" && value.kind !== "none" && own.entries.length === 2,
    )?.[1] ?? own;
  const said = (content) =>
    content.kind === "list" && content.stop === content.length ? content.items.map(part) : [content];
  const box = h("div.chat");
  extend(box, cell, place, "turn", ({ items }) =>
    items.map(({ role, content, entries }) =>
      h(
        "div.turn",
        { class: OURS.includes(role) ? "ours" : role === "system" ? "system" : null },
        h("span.role", null, role),
        content && said(content).map((own) => detailed(own, place, 1)),
        entries.length > 0 &&
          h(
            "dl.pairs",
            null,
            entries.map(([name, own]) => pair(name, own, place)),
          ),
      ),
    ),
  );
  return box;
}

export function detailed(cell, place, depth = 0) {
  switch (cell.kind) {
    case "text":
      return cell.words
        ? h("div", null, text(cell, place), facts({ ...cell, text: undefined }, place))
        : text(cell, place);
    case "list":
    case "map":
      return nested(cell, place, depth);
    case "chat":
      return chat(cell, place);
    case "sound":
    case "video":
      return h("div", null, player(cell, place, true), facts(cell, place));
    case "picture":
      return h("div.inset", null, picture(cell, place, [], "large"), facts(cell, place));
    case "array":
      return h(
        "div.inset",
        null,
        facts(cell, place),
        h("div.data.faint", null, cell.text),
        cell.size && picture(cell, place, [], "large"),
      );
    case "bytes":
      return h("div", null, facts({ ...cell, text: undefined }, place), h("div.data.faint", null, cell.text));
    default:
      return brief(cell, place);
  }
}

/** The documents of a packed row: a bar of where each lies, and their tokens. */
export function pieces(all) {
  const hue = (at) => ({ "--hue": hueOf(at) });
  const padding = all[0].of - all.reduce((sum, { start, stop }) => sum + stop - start, 0);
  const name = ({ key }, at) => key ?? `Document ${at + 1}`;
  return h(
    "div.pieces",
    null,
    h(
      "div.strip",
      null,
      all.map((own, at) =>
        h("span", { title: name(own, at), style: { ...hue(at), "flex-grow": own.stop - own.start } }),
      ),
      padding > 0 &&
        h("span.padding", {
          title: `${counted(padding, "token")} of padding`,
          style: { "flex-grow": padding },
        }),
    ),
    all.map((own, at) =>
      h(
        "details",
        null,
        h(
          "summary",
          null,
          h("span.chip", { style: hue(at) }, h("bdi", null, name(own, at))),
          h("span.faint", null, `${counted(own.stop - own.start, "token")}, at ${number(own.start)}`),
        ),
        h(
          "dl.pairs",
          null,
          own.tokens.map(([field, tokens]) => [h("dt", null, field), h("dd.data", null, tokens)]),
        ),
      ),
    ),
  );
}

// A name's versions, where each came from, and the rows that differ between two.

import { $, fill, h, options } from "./dom.js";
import { icon } from "./icons.js";
import { splitsOf, tagsOf } from "./names.js";
import { button, empty, failed, problem, skeleton, waiting } from "./notices.js";
import { about, ask, Latest, wasCancelled } from "./server.js";
import { go, link, state } from "./state.js";
import { brief } from "./values.js";
import { moment, number } from "./words.js";

const PAGE = 24;
const OTHER_FIELDS = 4;
const request = new Latest();
const comparison = h("div.comparison");
let versions;

const version = (entry) =>
  h(
    "li.version",
    { "aria-current": entry.reference === about.title && "true" },
    h(
      "header",
      null,
      h("h3", null, `Version ${entry.version}`),
      h("time.faint", null, moment(entry.created)),
      entry.reference === about.title
        ? h("span.tag", null, "open")
        : h("a", { href: link({ name: entry.reference }) }, "Open"),
    ),
    entry.description && h("p", null, entry.description),
    h("p.faint.several", null, splitsOf(entry), tagsOf(entry)),
    h(
      "div.lineage.data",
      { "aria-label": "Lineage" },
      entry.lineage.split("\n").map((line) => h("p", null, line)),
    ),
  );

function difference(pair, old, now, split) {
  const sample = pair.new ?? pair.old;
  const side = (own, entry, name) => {
    const cell = new Map(own.cells).get(name);
    return cell
      ? brief(cell, { name: entry.reference, split, row: own.row })
      : h("span.none", null, "absent");
  };
  const entry = pair.new ? now : old;
  const others = sample.cells.filter(([name]) => !pair.fields.includes(name)).slice(0, OTHER_FIELDS);
  const visual = others.find(([, cell]) => ["picture", "video"].includes(cell.kind));
  return h(
    "li.difference",
    null,
    visual && side(sample, entry, visual[0]),
    h(
      "div",
      null,
      h(
        "a.key",
        { href: link({ name: entry.reference, split, row: sample.row }) },
        h("bdi", null, sample.key),
      ),
      [pair.old?.error, pair.new?.error].filter(Boolean).map(problem),
      h(
        "dl.pairs",
        null,
        pair.fields.map((name) => [
          h("dt", null, h("b", null, name)),
          h(
            "dd.change",
            null,
            h("del", null, side(pair.old, old, name)),
            icon("right"),
            h("ins", null, side(pair.new, now, name)),
          ),
        ]),
        others
          .filter((own) => own !== visual)
          .map(([name]) => [h("dt", null, name), h("dd", null, side(sample, entry, name))]),
      ),
    ),
  );
}

async function compare(old, now, split, kind = null, start = 0) {
  const again = (...rest) => compare(old, now, split, ...rest);
  const cancel = () => {
    request.cancel();
    fill(
      comparison,
      empty(
        "Cancelled",
        "",
        button("Compare", () => again(kind, start)),
      ),
    );
  };
  fill(comparison, waiting("Comparing…", cancel), skeleton(3));
  let found;
  try {
    found = await request.ask("diff", {
      name: now.reference,
      old: old.reference,
      split,
      kind,
      start,
      count: PAGE,
    });
  } catch (error) {
    return (
      wasCancelled(error) ||
      fill(
        comparison,
        failed("These versions can't be compared", error, button("Try again", again.bind(null, kind, start))),
      )
    );
  }
  const total = found.counts[found.kind];
  const arrow = (name, words, to) =>
    h(
      "button.quiet",
      { "aria-label": words, disabled: to < 0 || to >= total, onclick: () => again(found.kind, to) },
      icon(name),
    );
  if (!Object.values(found.counts).some(Boolean))
    return fill(comparison, empty("No row differs", `Both versions have the same samples in ${split}.`));
  fill(
    comparison,
    h(
      "div.bar",
      null,
      h(
        "div.segments",
        null,
        Object.entries(found.counts).map(([own, count]) =>
          h(
            "button",
            { "aria-pressed": String(own === found.kind), disabled: !count, onclick: () => again(own) },
            `${number(count)} ${own}`,
          ),
        ),
      ),
      total > PAGE &&
        h(
          "div.several",
          null,
          arrow("left", "Earlier rows", start - PAGE),
          `${number(start + 1)}–${number(start + found.pairs.length)}`,
          arrow("right", "Later rows", start + PAGE),
        ),
    ),
    h(
      "ul",
      null,
      found.pairs.map((pair) => difference(pair, old, now, split)),
    ),
  );
}

function differences() {
  if (versions.length < 2)
    return empty("There is only one version", "Save corrections under this name, and their rows show here.");
  const numbered = (text) => versions.find((entry) => String(entry.version) === text);
  const now =
    numbered(state.to) ??
    versions.slice(0, -1).find(({ reference }) => reference === about.title) ??
    versions[0];
  const old = numbered(state.from) ?? versions[versions.indexOf(now) + 1] ?? versions[0];
  const splits = [...new Set([...now.splits, ...old.splits].map(([name]) => name))];
  const split = splits.includes(state.split) ? state.split : splits[0];
  const chooser = (name, words, pairs, chosen) =>
    h(
      "select",
      {
        id: `compare-${name}`,
        "aria-label": words,
        onchange({ target }) {
          go({ from: old.version, to: now.version, [name]: target.value });
          $(`compare-${name}`).focus();
        },
      },
      options(pairs, chosen),
    );
  const pairs = versions.map((entry) => [entry.version, `Version ${entry.version}`]);
  compare(old, now, split);
  return [
    h(
      "div.several",
      null,
      chooser("from", "Old version", pairs, old.version),
      icon("right"),
      chooser("to", "New version", pairs, now.version),
      splits.length > 1 &&
        chooser(
          "split",
          "Split",
          splits.map((name) => [name, name]),
          split,
        ),
    ),
    comparison,
  ];
}

export async function showHistory() {
  if (!versions) fill($("screen"), skeleton(6));
  try {
    versions ??= (await ask("history")).versions;
  } catch (error) {
    return fill($("screen"), failed("The history can't be shown", error, button("Try again", showHistory)));
  }
  fill(
    $("screen"),
    h(
      "div.page.history",
      null,
      h("section", null, h("h2", null, "Versions"), h("ol", null, versions.map(version))),
      h("section", null, h("h2", null, "Differences"), differences()),
    ),
  );
}

/** The list is asked for again next time, since a version may have been saved. */
export function leaveHistory() {
  request.cancel();
  versions = undefined;
}

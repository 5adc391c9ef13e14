// The screen without a path: the names in the indexes.

import { $, fill, h } from "./dom.js";
import { button, empty, failed, problem } from "./notices.js";
import { ask } from "./server.js";
import { link } from "./state.js";
import { moment, number } from "./words.js";

export const splitsOf = (entry) =>
  entry.splits.map(([name, rows]) => (rows === null ? name : `${name} ${number(rows)}`)).join(" · ");

export const tagsOf = (entry) => entry.tags.map((tag) => h("span.tag", null, tag));

const card = (entry) =>
  h(
    "a.entry",
    { href: link({ name: entry.reference }) },
    h("header", null, h("h3", null, entry.name), h("span.tag", null, `version ${entry.version}`)),
    entry.description && h("p.clamp", null, entry.description),
    h("p.faint", null, splitsOf(entry)),
    h("footer", null, h("span.several", null, tagsOf(entry)), h("time.faint", null, moment(entry.created))),
  );

function list(indexes, search) {
  const fits = (entry) =>
    [entry.name, entry.description, ...entry.tags].join(" ").toLowerCase().includes(search.toLowerCase());
  const sections = indexes.map(
    ({ prefix, entries, error }) =>
      (error || entries.some(fits)) &&
      h(
        "section",
        null,
        h("h2.faint", null, `@${prefix}`),
        error ? problem(error) : h("div.entries", null, entries.filter(fits).map(card)),
      ),
  );
  return sections.some(Boolean) ? sections : empty("No name matches");
}

export async function showNames() {
  fill($("title"), "Datasets");
  let indexes;
  try {
    ({ indexes } = await ask("names"));
  } catch (error) {
    return fill($("screen"), failed("The names can't be listed", error, button("Try again", showNames)));
  }
  if (indexes.every(({ entries, error }) => !entries.length && !error)) {
    const text = [
      "Give one a name with ",
      h("code", null, "atdata save PATH NAME"),
      ", or look at it with ",
      h("code", null, "atdata view PATH"),
      ".",
    ];
    return fill($("screen"), empty("No dataset has a name yet", text));
  }
  const found = h("div", null, list(indexes, ""));
  const search = h("input", {
    type: "search",
    placeholder: "Search names, descriptions and tags",
    "aria-label": "Search",
    oninput: () => fill(found, list(indexes, search.value)),
  });
  fill($("screen"), h("div.page", null, search, found));
  search.focus();
}

// The count of edits in the top bar, and the dialog that saves them.

import { $, fill, h, options } from "./dom.js";
import { allEdits, canUndo, hasEdits, isSaved, onEdits, save, undo } from "./edits.js";
import { about } from "./server.js";
import { code, sheet } from "./sheet.js";
import { link, state } from "./state.js";
import { counted } from "./words.js";

let last; // The prefix and the name that were used last.

const countRows = (edits) => new Set(edits.map(({ split, row }) => `${row} ${split}`)).size;

function showCount() {
  $("edits").hidden = !canUndo();
  $("save").disabled = !hasEdits();
  const count = countRows(allEdits());
  fill(
    $("edit-count"),
    !count ? "No edits" : `${counted(count, "row")} edited, ${isSaved() ? "saved" : "not saved"}`,
  );
}

function suggested() {
  if (about.named) return about.title.match(/^@([^/]+)\/(.+)@\d+$/).slice(1);
  const stem = about.title
    .replace(/\/+$/, "")
    .split("/")
    .pop()
    .split(".")[0]
    .match(/^\w[\w-]*\w/)?.[0];
  return ["local", `${stem ?? "dataset"}-corrected`];
}

function showSaved(reference) {
  sheet(
    `Saved as ${reference}`,
    code(`import atdata\n\nsplits = atdata.load_dataset(${JSON.stringify(reference)})`),
    h(
      "div.actions",
      null,
      h("button", { onclick: () => $("sheet").close() }, "Stay here"),
      h(
        "a.button.primary",
        { href: link({ name: reference, split: state.split }), autofocus: true },
        "Open the result",
      ),
    ),
  );
}

export function showSaving() {
  if (!hasEdits()) return;
  const [prefix, name] = last ?? suggested();
  const drops = allEdits().filter((edit) => !edit.change).length;
  const changes = countRows(allEdits()) - drops;
  const words = [changes && counted(changes, "changed sample"), drops && counted(drops, "dropped sample")]
    .filter(Boolean)
    .join(" and ");
  const index = h(
    "select",
    { "aria-label": "Index" },
    options(
      about.indexes.map((own) => [own, `@${own}/`]),
      prefix,
    ),
  );
  const to = h("input", {
    id: "save-name",
    value: name,
    required: true,
    autofocus: true,
    spellcheck: "false",
    autocomplete: "off",
  });
  const description = h("input", {
    id: "save-description",
    placeholder: "What was corrected, and why",
    autocomplete: "off",
  });
  const mistake = h("p.mistake", { role: "alert", hidden: true });
  const submit = h("button.primary", null, "Save");

  async function onsubmit(event) {
    event.preventDefault();
    fill(submit, "Saving…").disabled = true;
    try {
      showSaved(await save({ prefix: index.value, to: to.value.trim(), description: description.value }));
      last = [index.value, to.value.trim()];
      showCount();
    } catch (error) {
      fill(mistake, error.message).hidden = false;
      fill(submit, "Save").disabled = false;
    }
  }

  sheet(
    "Save the corrections",
    h(
      "form",
      { onsubmit },
      h(
        "p",
        null,
        `The result is the whole dataset, with ${words}. The source stays as it is, and a name that exists gets a new version.`,
      ),
      h("label", { for: "save-name" }, "Name"),
      h("div.pair", null, index, to),
      h("label", { for: "save-description" }, "Description"),
      description,
      mistake,
      h(
        "div.actions",
        null,
        h("button", { type: "button", onclick: () => $("sheet").close() }, "Cancel"),
        submit,
      ),
    ),
  );
}

onEdits(showCount);
$("undo").addEventListener("click", undo);
$("save").addEventListener("click", showSaving);

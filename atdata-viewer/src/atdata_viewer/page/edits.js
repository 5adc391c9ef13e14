// The corrections, as a list of steps that can be undone. The server checks each, and keeps none.

import { toast } from "./notices.js";
import { ask } from "./server.js";
import { counted } from "./words.js";

const steps = []; // Each is {split, rows, changes} or {split, rows, dropped}.
const listeners = [];
const UNTOUCHED = { dropped: false, changes: new Map() };
let rows = new Map(); // What the steps come to, for each row that they touch.
let saved = "[]";
let queue = Promise.resolve();
let pending = 0;

const idOf = (split, row) => `${row} ${split}`;
export const editsOf = (split, row) => rows.get(idOf(split, row)) ?? UNTOUCHED;
export const onEdits = (listener) => listeners.push(listener);
export const canUndo = () => steps.length > 0;

/** A sample's cells by name, with the new values in place. */
export const cellsOf = (split, sample) =>
  new Map(
    sample.cells.map(([name, cell]) => [name, editsOf(split, sample.row).changes.get(name)?.cell ?? cell]),
  );

/** The edits as the server takes them. One without a change is a drop. */
export const allEdits = () =>
  [...rows.values()].flatMap(({ split, row, dropped, changes }) =>
    dropped ? [{ split, row }] : [...changes.values()].map(({ change }) => ({ split, row, change })),
  );

export const hasEdits = () => allEdits().length > 0;
export const isUnsaved = () => pending > 0 || (hasEdits() && JSON.stringify(allEdits()) !== saved);

function replay({ split, rows: touched }) {
  rows = new Map();
  for (const step of steps) {
    for (const row of step.rows) {
      const id = idOf(step.split, row);
      if (!rows.has(id)) rows.set(id, { split: step.split, row, dropped: false, changes: new Map() });
      for (const own of step.changes ?? []) rows.get(id).changes.set(own.change.field, own);
      rows.get(id).dropped = step.dropped ?? rows.get(id).dropped;
    }
  }
  for (const listener of listeners) listener(split, touched);
}

/** Steps are taken in the order in which they were asked for, however long a check takes. */
function inTurn(work) {
  pending += 1;
  document.body.classList.add("checking");
  const done = queue.then(work).finally(() => document.body.classList.toggle("checking", --pending > 0));
  queue = done.catch(() => {});
  return done;
}

function take(step) {
  steps.push(step);
  replay(step);
}

/** Rejects with the server's words if the field can't hold the value. */
export const change = (split, touched, own) =>
  inTurn(async () => {
    const { changes } = await ask("check", { split, rows: touched, change: own });
    take({ split, rows: touched, changes });
  });

export const toggleDrop = (split, touched) =>
  inTurn(async () => {
    const dropped = !touched.every((row) => editsOf(split, row).dropped);
    if (dropped) await ask("check", { split, rows: touched });
    take({ split, rows: touched, dropped });
  }).catch((error) => toast(error.message, { bad: true }));

export const undo = () =>
  inTurn(() => {
    const step = steps.pop();
    if (!step) return;
    const what = step.changes
      ? `the change of ${step.changes[0].change.field} in`
      : step.dropped
        ? "dropping"
        : "restoring";
    toast(
      `Undid ${what} ${step.rows.length > 1 ? counted(step.rows.length, "row") : `row ${step.rows[0]}`}.`,
    );
    replay(step);
  });

export const save = (where) =>
  inTurn(async () => {
    const edits = allEdits();
    const { reference } = await ask("save", { edits, ...where });
    saved = JSON.stringify(edits);
    return reference;
  });

export const isSaved = () => JSON.stringify(allEdits()) === saved;

addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());

// Asking the server. All addresses are relative, so each holds the page's token.

import { state } from "./state.js";

/** What the server says of the dataset. Another dataset is another load of the page. */
export const about = { name: state.name };

export const currentSplit = () =>
  about.splits.find((split) => split.name === state.split) ?? (state.split ? undefined : about.splits[0]);

const GONE =
  "The viewer doesn't answer. Is “atdata view” still running? After a restart, open the new URL that it prints.";

async function fetched(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(GONE);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ error: GONE }));
  throw Object.assign(new Error(problem.error), { filter: problem.filter });
}

export async function ask(question, values = {}, signal = undefined) {
  const body = JSON.stringify({ name: about.name, ...values });
  const headers = { "content-type": "application/json" };
  return (await fetched(`api/${question}`, { method: "POST", body, headers, signal })).json();
}

/** `place` has a sample's split and row, and perhaps the name of another version. */
export const mediaUrl = (place, path, form) =>
  `media?${new URLSearchParams({ name: about.name, ...place, path: path.join("."), form })}`;

/** An image or a player isn't told why its file failed. */
export const problemAt = (url) =>
  fetched(url, { headers: { range: "bytes=0-0" } }).then(
    () => null,
    (error) => error.message,
  );

/** One request at a time. Ending the one before also cancels its query in the server. */
export class Latest {
  #controller = new AbortController();

  cancel() {
    this.#controller.abort();
  }

  ask(question, values) {
    this.cancel();
    this.#controller = new AbortController();
    return ask(question, values, this.#controller.signal);
  }
}

export const wasCancelled = (error) => error.name === "AbortError";

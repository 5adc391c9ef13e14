// What is shown. The URL holds all of it, so a link, a reload and the Back button give the same view.

const NAMES = [
  "name",
  "tab",
  "split",
  "where",
  "sort",
  "reverse",
  "seed",
  "page",
  "layout",
  "row",
  "from",
  "to",
];
const listeners = [];

/** Each value is a string, and "" where the URL has none. */
export const state = {};

function read() {
  const query = new URLSearchParams(location.search);
  for (const name of NAMES) state[name] = query.get(name) ?? "";
}

export function link(values) {
  const query = String(
    new URLSearchParams(
      NAMES.filter((name) => String(values[name] ?? "")).map((name) => [name, values[name]]),
    ),
  );
  return query ? `?${query}` : "./";
}

function notify() {
  read();
  for (const listener of listeners) listener();
}

export function go(changes, { replace = false } = {}) {
  const url = link({ ...state, ...changes });
  history[replace || url === link(state) ? "replaceState" : "pushState"](null, "", url);
  notify();
}

export const onState = (listener) => listeners.push(listener);
export const whole = (text) => (/^\d{1,14}$/.test(text) ? Number(text) : null);

/** The filter and the order, as the server takes them. */
export const choice = () => ({
  where: state.where,
  sort: state.sort,
  reverse: Boolean(state.sort && state.reverse),
  seed: state.sort ? null : whole(state.seed),
});

read();
addEventListener("popstate", notify);

// Line drawings, 16 pixels square.

import { svg } from "./dom.js";

const PATHS = {
  bars: "M3.5 13V8M8 13V3M12.5 13V6",
  box: "M2.5 5.5v-3h3M10.5 2.5h3v3M13.5 10.5v3h-3M5.5 13.5h-3v-3M6 6h4v4H6z",
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  down: "M8 3v10M4 9l4 4 4-4",
  drop: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.7 9h6.6l.7-9",
  edit: "M10.5 2.8l2.7 2.7-7.7 7.7-3.2.5.5-3.2z",
  empty: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  grid: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  keys: "M1.5 4h13v8.5h-13zM4.5 7h.01M8 7h.01M11.5 7h.01M5.5 10h5",
  left: "M10 3.5L5.5 8l4.5 4.5",
  play: "M5.5 3.5v9l7-4.5z",
  right: "M6 3.5L10.5 8 6 12.5",
  shuffle: "M2 4.5h2.5l5 7H14M2 11.5h2.5l1.3-1.8M14 4.5H9.5L8.3 6.2M12 2.5l2 2-2 2M12 9.5l2 2-2 2",
  table: "M2.5 4h11M2.5 8h11M2.5 12h11",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  undo: "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5h.01",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));

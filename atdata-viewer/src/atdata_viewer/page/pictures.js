// Pictures, with what lies over them, and players.

import { $, fill, h, svg } from "./dom.js";
import { icon } from "./icons.js";
import { problem } from "./notices.js";
import { mediaUrl, problemAt } from "./server.js";
import { hueOf } from "./words.js";

/** By field: whether boxes are a corner and a size, where the person has said so. */
export const boxReadings = new Map();
export const isSized = (overlay) => boxReadings.get(overlay.name) ?? overlay.sized;

const hueOfText = (text) => [...text].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);

/** Where a point of the stored picture lies in the upright one, both in fractions of the sides. */
function upright(turn, u, v) {
  const [x, y] = turn > 4 ? [v, u] : [u, v];
  return [[2, 3, 6, 7].includes(turn) ? 1 - x : x, [3, 4, 7, 8].includes(turn) ? 1 - y : y];
}

function mask({ path, turn }, place, [width, height]) {
  const [origin, right, below] = [upright(turn, 0, 0), upright(turn, 1, 0), upright(turn, 0, 1)];
  const matrix = [...[right, below].flatMap(([x, y]) => [x - origin[0], y - origin[1]]), ...origin];
  const transform = `scale(${width} ${height}) matrix(${matrix.join(" ")})`;
  return svg("image", {
    href: mediaUrl(place, path, "mask"),
    width: 1,
    height: 1,
    preserveAspectRatio: "none",
    transform,
  });
}

function shapes(overlay, place, [width, height], labelled) {
  if (overlay.kind === "mask") return mask(overlay, place, [width, height]);
  const unit = Math.max(width, height) / 48;
  const [across, down] = overlay.fractions ? [1, 1] : overlay.turn > 4 ? [height, width] : [width, height];
  const point = (x, y) =>
    upright(overlay.turn, x / across, y / down).map((own, axis) => own * (axis ? height : width));
  return overlay.shapes.map(([a, b, c, d], at) => {
    const [x0, y0] = point(a, b);
    if (overlay.kind === "points") return svg("circle", { cx: x0, cy: y0, r: unit / (labelled ? 3 : 1.5) });
    const [x1, y1] = isSized(overlay) ? point(a + c, b + d) : point(c, d);
    const [x, y, label] = [Math.min(x0, x1), Math.min(y0, y1), overlay.labels[at]];
    const hue = !label ? 50 : label.number === null ? hueOfText(label.text) : hueOf(label.number);
    const caption = {
      x: x + unit / 3,
      y: y > 1.4 * unit ? y - unit / 2.5 : y + unit * 1.2,
      "font-size": unit,
      "stroke-width": unit / 4,
    };
    return svg(
      "g",
      { style: { "--hue": hue } },
      svg("rect", { x, y, width: Math.abs(x1 - x0), height: Math.abs(y1 - y0) }),
      labelled && label && svg("text", caption, label.text),
    );
  });
}

/** `form` is "small" or "large". A video is shown by one frame. */
export function picture(cell, place, overlays, form) {
  const source = mediaUrl(place, cell.path, cell.mask ? "mask" : form);
  const tiny = cell.size && Math.max(...cell.size) <= (form === "small" ? 64 : 160);

  async function onerror() {
    const words = (await problemAt(source)) ?? "This browser can't show the file.";
    // Without the extra `video` the server makes no frames, and the browser may still find one.
    const own = h("video", {
      src: mediaUrl(place, cell.path, "play"),
      preload: "metadata",
      muted: true,
      onerror: () => fill(frame, problem(words)),
    });
    fill(frame, cell.kind === "video" ? own : problem(words));
  }

  const frame = h(
    "div.picture",
    { class: form },
    h("img", {
      loading: "lazy",
      decoding: "async",
      src: source,
      alt: cell.words,
      class: tiny && "tiny",
      onerror,
    }),
    cell.size &&
      overlays.length > 0 &&
      svg(
        "svg",
        { class: "overlay", viewBox: `0 0 ${cell.size.join(" ")}` },
        overlays.map((overlay) =>
          svg("g", { class: overlay.kind }, shapes(overlay, place, cell.size, form === "large")),
        ),
      ),
    cell.kind === "video" && h("span.badge", null, icon("play"), cell.words.match(/[\d.,]+ s\b/)?.[0]),
  );
  return frame;
}

/** Without `preload`, nothing is fetched until it is played. */
export function player(cell, place, preload) {
  const source = mediaUrl(place, cell.path, "play");

  async function onerror() {
    const words =
      (await problemAt(source)) ??
      "This browser can't play the file: it is damaged, or its codec is unknown here.";
    fill(
      box,
      cell.kind === "video" &&
        h("img", {
          src: mediaUrl(place, cell.path, "large"),
          alt: "",
          onerror: ({ target }) => target.remove(),
        }),
      problem(words),
    );
  }

  const tag = cell.kind === "video" ? "video" : "audio";
  const box = h(
    "div.player",
    null,
    h(tag, {
      controls: true,
      preload: preload ? "metadata" : "none",
      src: source,
      "aria-label": cell.words,
      onerror,
    }),
  );
  return box;
}

/** Other work waits for the pictures in sight, since both take the processor. */
export const afterPictures = () =>
  Promise.race([
    Promise.allSettled([...$("rows").querySelectorAll("img")].slice(0, 24).map((image) => image.decode())),
    new Promise((done) => setTimeout(done, 500)),
  ]).then(() => new Promise((done) => setTimeout(done, 60)));

// One thing plays at a time.
document.addEventListener(
  "play",
  ({ target }) => {
    for (const own of document.querySelectorAll("audio, video")) if (own !== target) own.pause();
  },
  true,
);

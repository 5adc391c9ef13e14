// Pictures, with what lies over them, and players.

import { fill, h, svg } from "./dom.js";
import { icon } from "./icons.js";
import { problem } from "./notices.js";
import { mediaUrl, problemAt } from "./server.js";
import { hueOf } from "./words.js";

/** By field: whether boxes are a corner and a size, where the person has said so. */
export const boxReadings = new Map();
export const isSized = (overlay) => boxReadings.get(overlay.name) ?? overlay.sized;

const hueOfText = (text) => [...text].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);

function shapes(overlay, place, [width, height], labelled) {
  if (overlay.kind === "mask") {
    return svg("image", { href: mediaUrl(place, overlay.path, "mask"), width, height, preserveAspectRatio: "none" });
  }
  const unit = Math.max(width, height) / 48;
  return overlay.shapes.map((shape, at) => {
    const [x, y, a, b] = shape.map((n, axis) => (overlay.fractions ? n * (axis % 2 ? height : width) : n));
    if (overlay.kind === "points") return svg("circle", { cx: x, cy: y, r: unit / (labelled ? 3 : 1.5) });
    const label = overlay.labels[at];
    const [across, down] = isSized(overlay) ? [a, b] : [a - x, b - y];
    return svg("g", { style: { "--hue": label ? (label.number === null ? hueOfText(label.text) : hueOf(label.number)) : 50 } },
      svg("rect", { x: Math.min(x, x + across), y: Math.min(y, y + down), width: Math.abs(across), height: Math.abs(down) }),
      labelled && label && svg("text", { x: x + unit / 3, y: y > 1.4 * unit ? y - unit / 2.5 : y + unit * 1.2, "font-size": unit, "stroke-width": unit / 4 }, label.text),
    );
  });
}

/** `form` is "small" or "large". A video is shown by one frame. */
export function picture(cell, place, overlays, form) {
  const source = mediaUrl(place, cell.path, form);
  const tiny = cell.size && Math.max(...cell.size) <= (form === "small" ? 64 : 160);

  async function onerror() {
    const words = (await problemAt(source)) ?? "This browser can't show the file.";
    // Without the extra `video` the server makes no frames, and the browser may still find one.
    const own = h("video", { src: mediaUrl(place, cell.path, "play"), preload: "metadata", muted: true, onerror: () => fill(frame, problem(words)) });
    fill(frame, cell.kind === "video" ? own : problem(words));
  }

  const frame = h("div.picture", { class: form },
    h("img", { loading: "lazy", decoding: "async", src: source, alt: cell.words, class: tiny && "tiny", onerror }),
    cell.size && overlays.length > 0 && svg("svg", { class: "overlay", viewBox: `0 0 ${cell.size.join(" ")}` },
      overlays.map((overlay) => svg("g", { class: overlay.kind }, shapes(overlay, place, cell.size, form === "large"))),
    ),
    cell.kind === "video" && h("span.badge", null, icon("play"), cell.words.match(/[\d.,]+ s\b/)?.[0]),
  );
  return frame;
}

/** Without `preload`, nothing is fetched until it is played. */
export function player(cell, place, preload) {
  const source = mediaUrl(place, cell.path, "play");

  async function onerror() {
    const words = (await problemAt(source)) ?? "This browser can't play the file: it is damaged, or its codec is unknown here.";
    fill(box, cell.kind === "video" && h("img", { src: mediaUrl(place, cell.path, "large"), alt: "", onerror: ({ target }) => target.remove() }), problem(words));
  }

  const tag = cell.kind === "video" ? "video" : "audio";
  const box = h("div.player", null, h(tag, { controls: true, preload: preload ? "metadata" : "none", src: source, "aria-label": cell.words, onerror }));
  return box;
}

// One thing plays at a time.
document.addEventListener("play", ({ target }) => {
  for (const own of document.querySelectorAll("audio, video")) if (own !== target) own.pause();
}, true);

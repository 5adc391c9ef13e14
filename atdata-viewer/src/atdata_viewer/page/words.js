// Numbers and dates in words.

export const number = (n) => n.toLocaleString("en-US");
export const counted = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;
export const moment = (iso) =>
  new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function share(part, whole) {
  const percent = (100 * part) / whole;
  if (percent > 0 && percent < 0.1) return "<0.1%";
  return percent > 99 && percent < 100 ? ">99%" : `${percent.toFixed(percent < 10 ? 1 : 0)}%`;
}

/** The hue of a class. The server gives masks the same. */
export const hueOf = (label) => (210 + 137.5 * label) % 360;

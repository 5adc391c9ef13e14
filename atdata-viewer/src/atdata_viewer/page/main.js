// Chooses the screen, and draws the bar above it.

import { showBrowse } from "./browse.js";
import { $, fill, h, press } from "./dom.js";
import { leaveHistory, showHistory } from "./history.js";
import { icon } from "./icons.js";
import "./keys.js";
import { showNames } from "./names.js";
import { button, failed, skeleton } from "./notices.js";
import { hideSample } from "./sample.js";
import "./saving.js";
import { about, ask } from "./server.js";
import { go, onState, state } from "./state.js";

function startTheme() {
  const root = document.documentElement;
  // Unlike local storage, a cookie is still there when the viewer has another port.
  root.dataset.theme = document.cookie.match(/atdata-theme=(light|dark)/)?.[1] ?? "";
  $("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = next === system ? "" : next;
    document.cookie = `atdata-theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=strict`;
  });
}

function route() {
  const tab = about.named && state.tab === "history" ? "history" : "";
  for (const own of $("tabs").children) press(own, own.dataset.tab === tab);
  $("browse").hidden = Boolean(tab);
  $("screen").hidden = !tab;
  if (tab) {
    hideSample();
    showHistory();
  } else {
    leaveHistory();
    showBrowse();
  }
}

async function start() {
  for (const element of document.querySelectorAll("[data-icon]")) element.prepend(icon(element.dataset.icon));
  startTheme();
  fill($("screen"), skeleton(6));
  try {
    Object.assign(about, await ask("about"));
  } catch (error) {
    const back = state.name && h("a.button", { href: "./" }, "Go to the start");
    fill(
      $("screen"),
      failed(
        "This dataset can't be opened",
        error,
        button("Try again", () => location.reload()),
        back,
      ),
    );
    return;
  }
  if (about.home || state.name) $("home").href = "./";
  if (!about.splits) return showNames();
  if (about.named) about.name = about.title; // A later version doesn't change what this page shows.
  document.title = `${about.title} · atdata`;
  fill($("title"), h("bdi", null, about.title)).title = about.title;
  $("tabs").hidden = !about.named;
  for (const own of $("tabs").children)
    own.addEventListener("click", () => go({ tab: own.dataset.tab, row: "" }));
  onState(route);
  route();
}

start();

// Every page works without this. It keeps live pages fresh and adds a few conveniences.
"use strict";

const main = document.querySelector("main");
let paused = false;
let reachable = true;
let pressed = false;
let shown = [...main.children].map((part) => part.outerHTML);

function showControls() {
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
  const live = document.getElementById("live");
  if (!live) return;
  live.hidden = false;
  live.textContent = paused ? "Paused · Resume" : reachable ? "Live · Pause" : "No connection · Retrying";
  live.classList.toggle("on", !paused && reachable);
}

// What identifies a control from one rendering to the next.
const identity = (element) => element.id || element.getAttribute("href") || element.getAttribute("aria-label");

function show(fresh) {
  const parts = [...fresh.children];
  const texts = parts.map((part) => part.outerHTML);
  const focused = main.contains(document.activeElement) && identity(document.activeElement);
  const scrolled = new Map([...main.querySelectorAll(".scroll")].map((box) => [identity(box), box.scrollLeft]));
  if (parts.length !== shown.length) main.replaceChildren(...parts);
  else parts.forEach((part, n) => texts[n] === shown[n] || main.children[n].replaceWith(part));
  shown = texts;
  showControls();
  for (const box of main.querySelectorAll(".scroll")) box.scrollLeft = scrolled.get(identity(box)) ?? 0;
  if (focused && document.activeElement === document.body) {
    const controls = [...main.querySelectorAll("a, button, [tabindex]")];
    (controls.find((control) => identity(control) === focused) ?? main).focus({ preventScroll: true });
  }
}

// Nothing moves under a reader who is clicking, selecting or choosing.
const busy = () => paused || pressed || !getSelection().isCollapsed || document.activeElement.matches("select, input");

async function refresh() {
  const began = performance.now();
  if (!document.hidden && !busy()) {
    try {
      const response = await fetch(location.href, { headers: { Accept: "text/html" } });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = response.ok && page.querySelector("main[data-live]");
      reachable = Boolean(fresh);
      if (fresh && !busy()) {
        document.title = page.title;
        show(fresh);
      }
    } catch {
      reachable = false;
    }
    showControls();
  }
  // A large store is asked less often, so that an open page costs it little.
  setTimeout(refresh, Math.min(10000, Math.max(2000, 20 * (performance.now() - began))));
}

document.addEventListener("pointerdown", () => (pressed = true));
for (const end of ["pointerup", "pointercancel", "contextmenu"]) document.addEventListener(end, () => (pressed = false));

document.addEventListener("click", async ({ target }) => {
  const drawn = target.closest("[data-href]");
  if (drawn) {
    location.assign(drawn.dataset.href);
  } else if (target.id === "live") {
    paused = !paused;
    showControls();
  } else if (target.dataset.copy) {
    await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
    target.textContent = "Copied";
  }
});

// Empty filters stay out of the address.
document.querySelector("form[data-tidy]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

showControls();
if ("live" in main.dataset) setTimeout(refresh, 2000);

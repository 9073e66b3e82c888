// The what-if sliders. The server plans and draws, and says which values it computed with.
import { morph } from "./morph.js";

const PATIENCE_MS = 60000;
const form = document.getElementById("sliders");
const workload = document.getElementById("workload");
const outcome = document.getElementById("outcome");
const refusal = document.getElementById("refusal");
const phone = matchMedia("(max-width: 40rem)");
const stops = new Map();
const moved = new Map();
let drawing = false;
// The file behind the figures that are shown. It comes in the same answer as they do.
let clusterFile = "";

const wanted = () => `workload=${workload.value}&narrow=${phone.matches}&${new URLSearchParams(moved)}`;

// One request at a time, and then only the newest position, so that a drag leaves no backlog.
async function redraw() {
  if (drawing) return;
  drawing = true;
  outcome.setAttribute("aria-busy", "true");
  for (let asked; asked !== wanted(); ) {
    asked = wanted();
    const { html, sliders, cluster_file, detail } = await ask(asked);
    refusal.textContent = detail ? `Not redrawn: ${detail}` : "";
    outcome.classList.toggle("stale", Boolean(detail));
    if (detail) continue;
    morph(outcome, html);
    clusterFile = cluster_file;
    document.getElementById("what-if-text").textContent = clusterFile;
    if (asked === wanted()) sliders.forEach(place);
  }
  outcome.setAttribute("aria-busy", "false");
  drawing = false;
}

async function ask(query) {
  try {
    return await (await fetch(`planner?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  } catch {
    return { detail: "the controller does not answer." };
  }
}

// A slider that has been moved keeps its stops, since it may still be under the pointer.
function place(slider) {
  const input = document.getElementById(slider.name);
  if (!moved.has(slider.name)) {
    stops.set(slider.name, slider.stops);
    input.disabled = slider.stops.length < 2;
    input.max = Math.max(0, slider.stops.length - 1);
    input.value = slider.at;
  }
  label(input, slider.reading);
}

function label(input, text) {
  input.setAttribute("aria-valuetext", text);
  input.previousElementSibling.textContent = text;
  input.parentElement.classList.toggle("moved", moved.has(input.id));
}

form.addEventListener("input", ({ target }) => {
  if (target === workload) {
    for (const name of ["slice", "spares", "interval_s"]) moved.delete(name);
  } else {
    // Spares count for each slice, so another slice starts from the plan's choice again.
    if (target.id === "slice") moved.delete("spares");
    const { value, words } = stops.get(target.id)[target.value];
    if (value === null) moved.delete(target.id);
    else moved.set(target.id, value);
    label(target, words);
  }
  redraw();
});

outcome.addEventListener("click", ({ target }) => {
  if (target.id !== "what-if-download") return;
  const link = document.createElement("a");
  link.href = `data:application/yaml;charset=utf-8,${encodeURIComponent(clusterFile)}`;
  link.download = target.dataset.name;
  link.click();
});

document.getElementById("reset").addEventListener("click", () => {
  moved.clear();
  redraw();
});

phone.addEventListener("change", redraw);
redraw();

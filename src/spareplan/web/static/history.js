// Keeps a page other than the dashboard up to date while what it shows can change, and says when it cannot.
import { morph } from "./morph.js";

const EVERY_MS = 10000;
const PATIENCE_MS = 30000;
const page = document.getElementById("page");
const lost = document.getElementById("lost");
let timer;

async function refresh() {
  clearTimeout(timer);
  const { fresh, trouble } = await ask();
  if (fresh) {
    morph(page, fresh.innerHTML);
    page.toggleAttribute("data-refreshes", fresh.hasAttribute("data-refreshes"));
  }
  lost.textContent = trouble ? `${trouble} What is below may be out of date.` : "";
  lost.hidden = !trouble;
  page.classList.toggle("stale", Boolean(trouble));
  again();
}

async function ask() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.redirected) return { trouble: "Signed out: reload the page to sign in again." };
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("page");
    return fresh ? { fresh } : { trouble: `The controller answers with error ${response.status}.` };
  } catch {
    return { trouble: "The controller does not answer." };
  }
}

function again() {
  clearTimeout(timer);
  if ("refreshes" in page.dataset && !document.hidden) timer = setTimeout(refresh, EVERY_MS);
}

document.addEventListener("visibilitychange", () => document.hidden || !("refreshes" in page.dataset) || refresh());
document.addEventListener("changed", refresh);
again();

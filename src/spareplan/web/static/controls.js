// The page's controls. Each shows the server's own dry run first, and then posts the same values once.

const ROOT = new URL("..", import.meta.url);
const PATIENCE_MS = 60000;
const TYPING_MS = 250;
const TOLD_MS = 12000;
const [dialog, signIn, token, form, fields, user, preview, confirm, told, signOut] = [
  "control", "sign-in", "control-token", "change", "fields", "user", "preview", "confirm", "outcome-of-change", "sign-out",
].map((id) => document.getElementById(id));

let control; // The open one: its route, the values that its button gave, and its idempotency key.
let previewed = null; // The body whose dry run is on show, and which alone may be confirmed.
let newest = 0;
let typing;
let telling;

// A cookie goes to every port of this host, so a change also takes this proof, which only this origin can read.
const proof = () => localStorage.getItem("proof");

function keepProof(value) {
  if (value) localStorage.setItem("proof", value);
  else localStorage.removeItem("proof");
  signOut.hidden = !value;
}

async function post(path, body, headers = {}) {
  try {
    const response = await fetch(new URL(path, ROOT), { method: "POST", body, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    return { ok: response.ok, status: response.status, answer: await response.json() };
  } catch {
    return { ok: false, status: 0, answer: { detail: "The controller does not answer." } };
  }
}

function change(body, headers) {
  return post(`api/v1/${control.route}`, JSON.stringify(body), {
    "content-type": "application/json",
    "spareplan-proof": proof() ?? "",
    "spareplan-user": encodeURIComponent(user.value.toWellFormed()),
    ...headers,
  });
}

function valueOf(field) {
  const json = field.selectedOptions?.[0]?.dataset.value;
  if (json) return JSON.parse(json);
  return field.type === "number" && field.value !== "" ? field.valueAsNumber : field.value;
}

function body() {
  const values = { ...control.values };
  for (const field of fields.querySelectorAll("[name]")) {
    if (valueOf(field) === "") delete values[field.name];
    else values[field.name] = valueOf(field);
  }
  return values;
}

// The server's sentences have commands in backticks.
function say(element, text, bad = false) {
  const sentence = text.charAt(0).toUpperCase() + text.slice(1);
  const pieces = (bad ? sentence : text).split("`");
  element.replaceChildren(
    ...pieces.map((piece, at) => Object.assign(document.createElement(at % 2 ? "code" : "span"), { textContent: piece })),
  );
  element.classList.toggle("missed", bad);
}

// Not `disabled`, which would take the keyboard's focus away.
function allow(values) {
  previewed = values;
  confirm.setAttribute("aria-disabled", String(!values));
}

async function showPreview() {
  clearTimeout(typing);
  const mine = ++newest;
  allow(null);
  const isBlank = control.needsOne && [...fields.querySelectorAll("[name]")].every((field) => valueOf(field) === "");
  if (isBlank || !form.checkValidity()) return say(preview, "Fill in the fields, to see what this will do.");
  say(preview, "Finding out what this will do…");
  const values = body();
  const { ok, status, answer } = await change({ ...values, dry_run: true });
  if (mine !== newest || !dialog.open) return;
  if (status === 401) return askForToken();
  say(preview, ok ? answer.text : answer.detail, !ok);
  if (ok && answer.would_change) allow(values);
}

function askForToken() {
  keepProof(null);
  form.hidden = true;
  signIn.hidden = false;
  token.focus();
}

function showForm() {
  signIn.hidden = true;
  form.hidden = false;
  const all = [...fields.querySelectorAll("[name]")];
  (all.find((field) => !field.checkValidity()) ?? all[0] ?? confirm).focus();
  showPreview();
}

function open(button) {
  const template = document.getElementById(`control-${button.dataset.control}`);
  const { title, route } = template.dataset;
  const values = JSON.parse(button.dataset.values);
  const needsOne = "needsOne" in template.dataset;
  control = { route, values, needsOne, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  fields.replaceChildren(template.content.cloneNode(true));
  for (const field of fields.querySelectorAll("[name]")) {
    if (!(field.name in values)) continue;
    const option = [...(field.options ?? [])].find((it) => JSON.parse(it.dataset.value ?? "null") === values[field.name]);
    if (option) option.selected = true;
    else field.value = values[field.name];
  }
  document.getElementById("control-title").textContent = [title, button.dataset.about].filter(Boolean).join(": ");
  confirm.textContent = title;
  dialog.showModal();
  if (proof() || !("token" in document.getElementById("controls").dataset)) showForm();
  else askForToken();
}

function tell(text) {
  say(told, text);
  clearTimeout(telling);
  telling = setTimeout(() => told.replaceChildren(), TOLD_MS);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-control]");
  if (button && !dialog.open) open(button);
});

// The second click of a double click must not land on what the first one has brought up or taken away.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("dialog button, [data-control]")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

// Nor may a key that is held down confirm what it has opened.
dialog.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});

dialog.addEventListener("click", (event) => event.target.matches("[data-cancel]") && dialog.close());

fields.addEventListener("input", () => {
  newest++;
  allow(null);
  clearTimeout(typing);
  typing = setTimeout(showPreview, TYPING_MS);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!previewed) return;
  const [values, mine] = [previewed, control];
  allow(null);
  localStorage.setItem("user", user.value);
  const { ok, status, answer } = await change(values, { "idempotency-key": control.key });
  if (ok) document.dispatchEvent(new Event("changed"));
  if (ok || mine !== control || !dialog.open) {
    if (mine === control) dialog.close();
    return tell(ok ? (answer.text ?? "It is recorded.") : answer.detail);
  }
  if (status === 401) return askForToken();
  say(preview, status ? answer.detail : `${answer.detail} The change may have been made. Trying again is safe.`, true);
  if (!status || status >= 500) allow(values);
});

signIn.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { ok, answer } = await post("login", new URLSearchParams({ token: token.value }), { accept: "application/json" });
  token.value = "";
  document.getElementById("sign-in-refusal").textContent = ok ? "" : answer.detail;
  if (!ok) return;
  keepProof(answer.proof);
  showForm();
});

signOut.addEventListener("click", async () => {
  keepProof(null);
  await post("logout");
  tell("You are signed out.");
  document.dispatchEvent(new Event("changed"));
});

const given = /^#proof=([0-9a-f]{64})$/.exec(location.hash);
if (given) history.replaceState(null, "", location.pathname + location.search);
keepProof(given?.[1] ?? proof());
user.value = localStorage.getItem("user") ?? "";

// Drives the page. Every number, chart and judgement of an entry comes from the server.

const $ = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const form = $("form"), result = $("#result"), status = $("#status"), rows = $("#visits tbody");
const headings = all("#visits th"), mostVisits = Number(form.dataset.mostVisits);
const START = status.textContent, PASTE = $("#pasted").textContent;
const NO_ANSWER = "The calculator did not answer. What you entered is still here; try again.";

// Aborted by any change, so that no reply to earlier entries can arrive.
let current = new AbortController();

function forget(message) {
  current.abort();
  current = new AbortController();
  result.replaceChildren();
  all(".note.caution").forEach(removeNote);
  $("#print").disabled = true;
  say(message);
}

function changed() {
  const wasAsked = result.hasChildNodes() || status.textContent !== START;
  forget(wasAsked ? "The entries have changed. Choose Calculate." : START);
}

function say(message, isError = false) {
  status.textContent = message;
  status.className = isError ? "error" : "";
}

function entries() {
  const texts = (inputs) => Object.fromEntries(inputs.map((input) => [input.dataset.name, input.value]));
  return {
    subject: texts(all("[data-part=subject] [data-name]")),
    visits: [...rows.rows].map((row) => texts(all("input", row))),
    question: texts(all("[data-part=question] [data-name]")),
  };
}

// The reply, or null if the entries changed meanwhile.
async function ask(route, more = {}) {
  const { signal } = current;
  try {
    const body = JSON.stringify({ ...entries(), ...more });
    const response = await fetch(`page/${route}`, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
    const reply = response.ok ? await response.json() : null;
    if (signal.aborted) return null;
    if (!reply) say(response.status === 413 ? "That is more than the calculator takes." : NO_ANSWER, true);
    return reply;
  } catch {
    if (!signal.aborted) say(NO_ANSWER, true);
    return null;
  }
}

// Notes

let notesMade = 0;

function removeNote(note) {
  const input = $(`[aria-describedby="${note.id}"]`);
  input?.removeAttribute("aria-invalid");
  input?.removeAttribute("aria-describedby");
  note.remove();
}

// Puts a note beside its field, or under its column's heading. False if it has neither.
function placeNote({ text, part, name, row }, kind) {
  const candidates = part !== "visits" ? all(`[data-part=${part}] [data-name]`) : row === null ? headings : all("input", rows.rows[row]);
  const field = candidates.find((each) => each.dataset.name === name);
  if (!field) return false;
  const holder = headings.includes(field) ? field : field.parentElement;
  const note = $(".note", holder) ?? Object.assign(document.createElement("small"), { id: `note${++notesMade}`, className: `note ${kind}` });
  note.append(`${text} `);
  holder.append(note);
  field.setAttribute("aria-describedby", note.id);
  if (kind === "error") field.setAttribute("aria-invalid", "true");
  return true;
}

// The result

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  forget("Calculating…");
  all(".note").forEach(removeNote);
  const reply = await ask("result");
  if (!reply) return;
  const unplaced = reply.notes.filter((note) => !placeNote(note, reply.html ? "caution" : "error"));
  if (!reply.html) {
    const marked = unplaced.length < reply.notes.length ? ["See the marked entries."] : [];
    say(["No risk can be shown.", ...marked, ...unplaced.map((note) => note.text)].join(" "), true);
    const first = $("[aria-invalid]") ?? status;
    first.scrollIntoView({ block: "center" });
    first.focus();
    return;
  }
  say("");
  result.innerHTML = reply.html;
  result.focus({ preventScroll: true });
  $("h2", result).scrollIntoView({ block: result.offsetTop > form.offsetTop + form.offsetHeight ? "start" : "nearest" });
  $("#print").disabled = false;
  const course = await ask("course");
  if (!course) return;
  $("#course").innerHTML = course.html;
  if ($("#step")) markStep($("#step"));
});

function markStep(slider) {
  for (const each of all("[data-step]")) each.classList.toggle("chosen", each.dataset.step === slider.value);
  slider.setAttribute("aria-valuetext", $(".said.chosen").textContent.replace(/\s+/g, " "));
}

// While the slider moves, one request at a time follows it.
let following = null;

result.addEventListener("input", async ({ target: slider }) => {
  markStep(slider);
  if (following === slider) return;
  following = slider;
  const charts = $("#charts");
  charts.setAttribute("aria-busy", "true");
  for (let shown; shown !== slider.value; ) {
    shown = slider.value;
    const reply = await ask("visit", { step: Number(shown) });
    if (!reply) break;
    charts.innerHTML = reply.html;
  }
  charts.removeAttribute("aria-busy");
  if (following === slider) following = null;
});

// The form

function labelRows() {
  [...rows.rows].forEach((row, k) => {
    for (const input of all("input", row)) input.ariaLabel = `Visit ${k + 1}: ${input.dataset.label}`;
    $("button", row).ariaLabel = `Remove visit ${k + 1}`;
  });
  $("#add").disabled = rows.rows.length >= mostVisits;
}

function addRows(count) {
  for (let k = 0; k < count; k++) rows.append($("#row").content.cloneNode(true));
  labelRows();
}

form.addEventListener("input", ({ target }) => {
  all(".note", target.parentElement).forEach(removeNote);
  changed();
});

form.addEventListener("reset", () => {
  all(".note").forEach(removeNote);
  rows.replaceChildren();
  addRows(3);
  $("#pasted").textContent = PASTE;
  forget(START);
});

$("#add").addEventListener("click", () => {
  addRows(1);
  $("input", rows.lastElementChild).focus();
});

$("#print").addEventListener("click", () => window.print());

rows.addEventListener("click", ({ target }) => {
  if (!target.matches(".remove")) return;
  const row = target.closest("tr"), neighbour = row.nextElementSibling ?? row.previousElementSibling;
  row.remove();
  if (!neighbour) addRows(1);
  labelRows();
  $("input", neighbour ?? rows).focus();
  changed();
});

// Pasting

// The column that a pasted heading names, or -1. A unit in brackets counts, so that another unit matches nothing.
function columnNamed(text) {
  const inputs = all("input", rows.rows[0]), wanted = text.toLowerCase();
  const names = (k) => [headings[k].dataset.name, headings[k].dataset.label, inputs[k].dataset.label, ...(k ? [] : ["date", "time"])];
  return headings.findIndex((_, k) => names(k).some((name) => name.toLowerCase() === wanted));
}

rows.addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text/plain").replace(/[\r\n]+$/, "");
  if (!/[\t;\r\n]/.test(text) || !event.target.matches("input")) return;
  event.preventDefault();
  // Commas never part cells, as they may be decimal commas.
  const lines = text.split(/\r\n|\r|\n/).map((line) => line.split(text.includes("\t") ? "\t" : ";").map((cell) => cell.trim()));
  const cell = event.target.closest("td"), top = cell.parentElement.sectionRowIndex, named = lines[0].map(columnNamed);
  const header = named.some((column) => column >= 0) ? lines.shift() : null;
  const width = lines.reduce((most, line) => Math.max(most, line.length), 0);
  const columns = header
    ? named.map((column, k) => (named.indexOf(column) === k ? column : -1))
    : Array.from({ length: width }, (_, k) => cell.cellIndex + k);
  const tell = (message) => ($("#pasted").textContent = message);
  if (top + lines.length > mostVisits) return tell(`Nothing was pasted: the calculator takes ${mostVisits} visits at most.`);
  if (!header && columns.at(-1) >= headings.length) {
    return tell("Nothing was pasted: there are more columns than the table has. Copy only its columns, or include their headings.");
  }
  addRows(top + lines.length - rows.rows.length);
  lines.forEach((line, k) => {
    const row = rows.rows[top + k], inputs = all("input", row);
    all(".note", row).forEach(removeNote);
    columns.forEach((column, place) => column >= 0 && (inputs[column].value = line[place] ?? ""));
  });
  const skipped = (header ?? []).filter((_, k) => columns[k] < 0);
  tell(`Pasted ${lines.length} row${lines.length === 1 ? "" : "s"}.${skipped.length ? ` Left out: ${skipped.join(", ")}.` : ""}`);
  changed();
});

addRows(3);

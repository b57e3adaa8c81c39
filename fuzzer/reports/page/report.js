// Filters, copying and the coverage tables. Text from the data reaches the page only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const number = new Intl.NumberFormat("en").format;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function opFilter() {
  const text = byId("op").value.trim().toLowerCase();
  const parts = [text, text.replace(/^jnp\./, "jax.numpy.")];
  // A whole name, as chosen from the list, means that op and not every op that it begins.
  const whole = all("#ops option").find((option) => option.value.includes(".") && parts.includes(option.value.toLowerCase()));
  return (op) => (whole ? op === whole.value : parts.some((part) => op.toLowerCase().includes(part)));
}

// Long lists show their first few, so that what follows them is not buried.

const lists = new Map(
  all(".limited").map((list) => {
    const more = make("button", { type: "button", className: "more", onclick: () => showAll(list) });
    list.after(more);
    return [list, { more, most: Number(list.dataset.most || 8), matches: () => true }];
  }),
);

function trim(list) {
  const { more, most, matches } = lists.get(list);
  let count = 0;
  for (const item of list.children) item.hidden = !matches(item) || ++count > most;
  more.hidden = count <= most;
  more.textContent = `Show all ${number(count)}`;
  return count;
}

function showAll(list) {
  lists.get(list).most = Infinity;
  trim(list);
}

function filterFindings() {
  const chosen = ["severity", "dtype", "backend"].filter((name) => byId(name).value);
  const isOp = opFilter();
  const filtering = chosen.length > 0 || byId("op").value.trim() !== "";
  const matches = ({ dataset }) => isOp(dataset.op) && chosen.every((name) => dataset[name].split(" ").includes(byId(name).value));
  let shown = 0;
  let total = 0;
  for (const section of all(".news")) {
    const list = section.querySelector(".limited");
    lists.get(list).matches = matches;
    const count = trim(list);
    section.querySelector(".count").textContent = (filtering ? `${number(count)} of ` : "") + number(list.children.length);
    section.hidden = !count;
    section.open ||= filtering && count > 0;
    shown += count;
    total += list.children.length;
  }
  byId("matching").textContent = `${filtering ? `${number(shown)} of ` : ""}${number(total)} finding${total === 1 ? "" : "s"}`;
  byId("no-match").hidden = shown > 0 || !total;
}

function clearFilters() {
  for (const field of all("#filters select, #filters input")) field.value = "";
  refresh();
}

function reveal() {
  const target = byId(location.hash.slice(1));
  if (!target?.matches("details")) return;
  const section = target.closest(".news");
  if (target.hidden || section.hidden) clearFilters();
  if (target.hidden) showAll(target.parentElement);
  target.open = section.open = true;
  target.scrollIntoView();
}

async function copy(button) {
  const code = button.parentElement.nextElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no navigator.clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// Coverage. Each cell of the data is [op, dtype, stack, verdict, cases].

const data = JSON.parse(byId("coverage-data").textContent);
const [PASS, FAIL, UNCHECKED] = ["pass", "fail", "unchecked"].map((name) => data.verdicts.indexOf(name));
const partsOf = data.stacks.map((stack) => [...new Set(stack.match(/\w+/g))]);
const emptyRow = () => data.dtypes.map(() => data.verdicts.map(() => 0));
const columns = () => [...data.dtypes.keys()].filter((d) => ["", data.dtypes[d]].includes(byId("dtype").value));

// Counts by dtype and verdict, in the rows that `rowsOf(op, stack)` names.
function tally(rowsOf) {
  const rows = new Map();
  for (let at = 0; at < data.cells.length; at += 5) {
    for (const key of rowsOf(data.cells[at], data.cells[at + 2])) {
      if (!rows.has(key)) rows.set(key, emptyRow());
      rows.get(key)[data.cells[at + 1]][data.cells[at + 3]] += data.cells[at + 4];
    }
  }
  return rows;
}

function cell(counts) {
  const total = counts.reduce((a, b) => a + b);
  if (!total) return make("td", { className: "cell", title: "not run" }, "·");
  const mostlyUnchecked = 2 * counts[UNCHECKED] >= total;
  const state = counts[FAIL] ? "failed" : mostlyUnchecked ? "gap" : counts[PASS] ? "passed" : "aside";
  const title = data.verdicts.flatMap((name, k) => (counts[k] ? `${number(counts[k])} ${name}` : [])).join(", ");
  const element = make("td", { className: `cell ${state}`, title }, number(total));
  if (counts[FAIL]) element.append(make("b", {}, ` ${number(counts[FAIL])} failed`));
  if (counts[UNCHECKED]) element.append(make("i", {}, ` ${number(counts[UNCHECKED])} unchecked`));
  if (state === "aside") element.append(make("small", {}, " set aside"));
  return element;
}

function row(heading, counts, shown, className = "") {
  return make("tr", { className }, make("th", { scope: "row" }, heading), ...shown.map((d) => cell(counts[d])));
}

function fill(table, heading, shown, rows) {
  const head = [heading, ...shown.map((d) => data.dtypes[d])].map((name) => make("th", { scope: "col" }, name));
  const none = make("tr", {}, make("td", { colSpan: head.length, className: "muted" }, "Nothing to show."));
  table.replaceChildren(make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...(rows.length ? rows : [none])));
}

function opRow(op, counts, shown, hasTransform) {
  if (!counts && data.absent[op]) {
    const why = make("td", { colSpan: shown.length || 1, className: "cell gap why" }, data.absent[op]);
    return make("tr", {}, make("th", { scope: "row" }, data.ops[op]), why);
  }
  if (!counts) return row(data.ops[op], emptyRow(), shown);
  let inner = [];
  const button = make("button", { type: "button", ariaExpanded: "false" }, data.ops[op]);
  button.onclick = () => {
    const opening = !inner.length;
    for (const each of inner) each.remove();
    const stacks = tally((own, stack) => (opening && own === op && hasTransform[stack] ? [stack] : []));
    inner = [...stacks].sort(([a], [b]) => a - b).map(([stack, each]) => row(data.stacks[stack], each, shown, "inner"));
    button.closest("tr").after(...inner);
    button.ariaExpanded = String(opening);
  };
  return row(button, counts, shown);
}

function drawCoverage() {
  const wanted = data.ops.map(opFilter());
  const shown = columns();
  const byPart = tally((op, stack) => (wanted[op] ? partsOf[stack] : []));
  const parts = data.transforms.map((name) => row(name, byPart.get(name) ?? emptyRow(), shown));
  fill(byId("by-transform"), "transform", shown, parts);

  const transform = byId("transform").value;
  const hasTransform = partsOf.map((names) => !transform || names.includes(transform));
  const byOp = tally((op, stack) => (wanted[op] && hasTransform[stack] ? [op] : []));
  const hasGap = (op) => !byOp.has(op) || shown.some((d) => byOp.get(op)[d][UNCHECKED]);
  const ops = [...data.ops.keys()].filter((op) => wanted[op] && (!byId("gaps-only").checked || hasGap(op)));
  fill(byId("by-op"), "op", shown, ops.map((op) => opRow(op, byOp.get(op), shown, hasTransform)));
}

function refresh() {
  filterFindings();
  drawCoverage();
}

for (const list of lists.keys()) trim(list);
for (const button of all(".copy")) Object.assign(button, { hidden: false, onclick: () => copy(button) });
byId("filters").hidden = byId("tables").hidden = false;
for (const name of ["input", "change"]) {
  // A text field also reports a change as it loses focus, and redrawing then would swallow the click that took it.
  const unlessLeaving = (draw) => (event) => (name === "change" && event.target.id === "op") || draw();
  byId("filters").addEventListener(name, unlessLeaving(refresh));
  byId("tables").addEventListener(name, drawCoverage);
}
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onreset = clearFilters;
addEventListener("hashchange", reveal);
refresh();
reveal();

// The tables of coverage. Each cell of the data is [op, dtype, stack, verdict, cases].

const { coverage } = data;
const [PASS, FAIL, UNCHECKED] = ["pass", "fail", "unchecked"].map((name) => coverage.verdicts.indexOf(name));
const partsOf = coverage.stacks.map((stack) => [...new Set(stack.match(/\w+/g))]);
const emptyRow = () => coverage.dtypes.map(() => coverage.verdicts.map(() => 0));

// Counts by dtype and verdict, in the rows that `rowsOf(op, stack)` names.
function tally(rowsOf) {
  const [rows, { cells }] = [new Map(), coverage];
  for (let at = 0; at < cells.length; at += 5) {
    for (const key of rowsOf(cells[at], cells[at + 2])) {
      if (!rows.has(key)) rows.set(key, emptyRow());
      rows.get(key)[cells[at + 1]][cells[at + 3]] += cells[at + 4];
    }
  }
  return rows;
}

function cell(counts) {
  const total = counts.reduce((a, b) => a + b);
  if (!total) return make("td", { className: "cell", title: "not run" }, "·");
  const mostlyUnchecked = 2 * counts[UNCHECKED] >= total;
  const state = counts[FAIL] ? "failed" : mostlyUnchecked ? "gap" : counts[PASS] ? "passed" : "aside";
  const title = coverage.verdicts.flatMap((name, k) => (counts[k] ? `${number(counts[k])} ${name}` : [])).join(", ");
  const element = make("td", { className: `cell ${state}`, title }, number(total));
  if (counts[FAIL]) element.append(make("b", {}, ` ${number(counts[FAIL])} failed`));
  if (counts[UNCHECKED]) element.append(make("i", {}, ` ${number(counts[UNCHECKED])} unchecked`));
  if (state === "aside") element.append(make("small", {}, " set aside"));
  return element;
}

const row = (heading, cells, className = "") => make("tr", { className }, make("th", { scope: "row" }, heading), ...cells);
const across = (text, className) => make("td", { colSpan: coverage.dtypes.length || 1, className }, text);

function fill(table, heading, rows) {
  const head = [heading, ...coverage.dtypes].map((name) => make("th", { scope: "col" }, name));
  const none = make("tr", {}, make("td", { colSpan: head.length, className: "muted" }, "Nothing to show."));
  table.replaceChildren(make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...(rows.length ? rows : [none])));
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups];
}

// An op's cells that were never tried. Dtypes that lack the same share a line: "float16, float64: value (jit, vmap)".
function untriedRows(op) {
  const cells = coverage.neverTried[op].map((place) => coverage.grid[place]);
  const lacking = (own) =>
    grouped(own, ([, order]) => order).map(([order, each]) => `${order} (${each.map(([, , name]) => name).join(", ")})`).join(", ");
  return grouped(cells, ([, , , backend]) => backend).map(([backend, own]) => {
    const alike = grouped(grouped(own, ([dtype]) => dtype), ([, each]) => lacking(each));
    const lines = alike.map(([text, dtypes]) => `${dtypes.map(([dtype]) => dtype).join(", ")}: ${text}`);
    return row(`never tried on ${backend}`, [across(lines.join("\n"), "cell why")], "inner");
  });
}

function opRows(op, counts, hasTransform, view) {
  const [name, untried] = [coverage.ops[op], coverage.neverTried[op].length];
  const cells = !counts && coverage.absent[op] ? [across(coverage.absent[op], "cell gap why")] : (counts ?? emptyRow()).map(cell);
  if (!counts && !untried) return [row(name, cells)];
  const isOpen = view.rows.has(name);
  const button = make("button", { type: "button", id: `row-${op}`, value: name, ariaExpanded: String(isOpen) }, name);
  const own = row(button, cells);
  if (untried) button.after(make("small", { className: "muted" }, ` ${number(untried)} never tried`));
  if (!isOpen) return [own];
  const stacks = [...tally((each, stack) => (each === op && hasTransform[stack] ? [stack] : []))].sort(([a], [b]) => a - b);
  return [own, ...stacks.map(([stack, each]) => row(coverage.stacks[stack], each.map(cell), "inner")), ...untriedRows(op)];
}

let coverageDrawn = "";

function drawCoverage(view) {
  // The tables have thousands of cells, and most changes of the view are about findings.
  const asked = JSON.stringify([...["op", "transform", "gaps"].map(view.field), ...view.rows]);
  if (asked === coverageDrawn) return;
  coverageDrawn = asked;
  const search = searchFor(view.field("op"));
  const wanted = coverage.ops.map((op) => search(op));
  const byPart = tally((op, stack) => (wanted[op] ? partsOf[stack] : []));
  const parts = coverage.transforms.map((name) => row(name, (byPart.get(name) ?? emptyRow()).map(cell)));
  fill(byId("by-transform"), "transform", parts);

  const transform = view.field("transform");
  const hasTransform = partsOf.map((names) => !transform || names.includes(transform));
  const byOp = tally((op, stack) => (wanted[op] && hasTransform[stack] ? [op] : []));
  const hasGap = (op) => !byOp.has(op) || coverage.neverTried[op].length || byOp.get(op).some((counts) => counts[UNCHECKED]);
  const ops = [...coverage.ops.keys()].filter((op) => wanted[op] && (!view.field("gaps") || hasGap(op)));
  fill(byId("by-op"), "op", ops.flatMap((op) => opRows(op, byOp.get(op), hasTransform, view)));
}

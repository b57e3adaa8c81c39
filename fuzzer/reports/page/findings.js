// Filter and sort causes and their findings, and keep long lists short.

const FACETS = ["severity", "kind", "dtype", "backend", "newer"];
const findings = all(".finding");
const rank = new Map(findings.map((finding, place) => [finding, place]));
const searchText = new Map(
  findings.map((finding) => {
    const about = [finding.closest(".cause").querySelector("h3"), ...all(".what, .call, .upstream", finding)];
    const facets = ["kind", "severity", "dtype", "backend"].map((name) => finding.dataset[name]);
    return [finding, [finding.id, ...facets, ...about.map((each) => each.textContent)].join(" ").toLowerCase()];
  }),
);

// As on the command line, the start of an id will do.
function findingCalled(id) {
  const matching = findings.filter((finding) => finding.id.startsWith(id));
  return matching.length === 1 ? matching[0] : null;
}

const isFiltering = (view) => ["q", "cause", ...FACETS].some((name) => view.field(name).trim());

function filterOf(view) {
  const search = searchFor(view.field("q"));
  const facets = FACETS.filter(view.field);
  const cause = view.field("cause") && findingCalled(view.field("cause"));
  return (finding) =>
    (cause === "" || finding.dataset.cause === cause?.dataset.cause) &&
    facets.every((name) => finding.dataset[name].split(" ").includes(view.field(name))) &&
    search(finding.dataset.op, searchText.get(finding));
}

// Each order compares two lists of findings, by their first. The page is written in the order of harm.
const errorOf = (finding) => Number(finding.dataset.error || -1);
const ORDERS = new Map([
  ["error", ([a], [b]) => errorOf(b) - errorOf(a)],
  ["count", (a, b) => b.length - a.length],
  ["op", ([a], [b]) => a.dataset.op.localeCompare(b.dataset.op)],
]);

function arrange(list, items) {
  // Moving an element takes the focus from it, so nothing is moved needlessly.
  const present = new Set(items);
  const now = [...list.children].filter((item) => present.has(item));
  if (now.some((item, place) => item !== items[place])) list.append(...items);
}

const moreButtons = new Map(
  all(".limited").map((list) => {
    const button = make("button", { type: "button", className: "more" });
    list.after(button);
    return [list, button];
  }),
);

// Shows the first few of `items`, so that what follows the list is not buried, and any that holds something open.
function trim(list, items, view, most = Number(list.dataset.most)) {
  const isWhole = view.all.has(list.id);
  const holdsOpen = (item) => view.opened.some((each) => item.contains(each));
  const shown = new Set(items.filter((item, place) => isWhole || place < most || holdsOpen(item)));
  for (const item of list.children) item.hidden = !shown.has(item);
  const [button, rest] = [moreButtons.get(list), items.length - shown.size];
  button.hidden = isWhole ? items.length <= most : !rest;
  button.ariaExpanded = String(isWhole);
  const more = list.dataset.more?.replace("#", number(rest)) ?? `Show all ${number(items.length)}`;
  button.textContent = isWhole ? "Show fewer" : more;
}

// Gives the findings of a section that match, as one list for each cause.
function drawSection(section, view, matches) {
  const order = ORDERS.get(view.field("sort"));
  const compare = (a, b) => order?.(a, b) || rank.get(a[0]) - rank.get(b[0]);
  const groups = all(".findings", section).flatMap((list) => {
    const group = [...list.children].filter(matches).sort((a, b) => compare([a], [b]));
    arrange(list, group);
    trim(list, group, view, view.field("cause") ? Infinity : 1);
    return group.length ? [group] : [];
  });
  const [list, causes] = [section.querySelector(".causes"), groups.sort(compare).map(([first]) => first.closest(".cause"))];
  arrange(list, causes);
  trim(list, causes, view);
  section.hidden = !groups.length;
  return groups.flat();
}

function drawFindings(view) {
  for (const list of all("ul.limited")) trim(list, [...list.children], view);
  if (!findings.length) return;
  const filter = filterOf(view);
  const matches = (finding) => filter(finding) || view.opened.includes(finding);
  const causesIn = (some) => new Set(some.map((finding) => finding.dataset.cause)).size;
  const part = (count) => (isFiltering(view) ? `${number(count)} of ` : "");
  const amount = (some, every) =>
    `${part(causesIn(some))}${counted(causesIn(every), "cause")}, ${part(some.length)}${counted(every.length, "finding")}`;
  const shown = all(".news").flatMap((section) => {
    const own = drawSection(section, view, matches);
    section.querySelector(".count").textContent = amount(own, all(".finding", section));
    return own;
  });
  byId("matching").textContent = amount(shown, findings);
  byId("no-match").hidden = shown.length > 0;
}

async function copy(button) {
  const text = byId(button.dataset.source).textContent;
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page served over plain HTTP has no navigator.clipboard.
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    isCopied = document.execCommand("copy");
    document.oncopy = null;
  }
  button.dataset.label ??= button.textContent;
  button.textContent = isCopied ? "Copied" : "Could not copy";
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

for (const button of all(".copy")) Object.assign(button, { hidden: false, onclick: () => copy(button) });

// The view lives in the address, and the page is drawn from that alone, so any view is a link and Back undoes a step.
//
//     #severity=high&sort=error&all=known-causes&closed=fixed&c6fc8b2e4d8c
//
// A field has its name and value. `all` names a list that is shown whole, `closed` a section that is folded, and `row`
// an op whose coverage is unfolded. A bare word is the id of something open, and a link leads to the last one.

const fields = all("form [name]");
const folds = all("details[id]");
const openAtFirst = new Set(folds.filter((fold) => fold.open));
// How each fold was last drawn. The browser reports the script's own changes just as it does the user's.
const drawn = new Map();

const address = () => new URLSearchParams(location.hash.slice(1));
const bareWords = (words) => [...words].filter(([, value]) => !value).map(([word]) => word);
// Links to findings used to begin with "f-".
const elementCalled = (word) => byId(word) ?? findingCalled(word.toLowerCase().replace(/^f-/, ""));

function viewOf(words) {
  const bare = bareWords(words).filter((word) => !fields.some((field) => field.name === word));
  const set = (name) => new Set(words.getAll(name));
  return {
    field: (name) => words.get(name) ?? "",
    opened: bare.map(elementCalled).filter(Boolean),
    missing: bare.filter((word) => !elementCalled(word)),
    all: set("all"),
    closed: set("closed"),
    rows: set("row"),
  };
}

const opensItself = (fold, view) => openAtFirst.has(fold) || (fold.matches(".news") && isFiltering(view));

function drawField(field, value) {
  if (field.type === "checkbox") field.checked = Boolean(value);
  else if (field.value !== value) {
    // Another night's link may name a value that this one lacks, and the filter must still show what it filters by.
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    field.value = value;
  }
}

function draw() {
  const view = viewOf(address());
  for (const field of fields) drawField(field, view.field(field.name));
  for (const fold of folds) {
    const isOpen = !view.closed.has(fold.id) && (opensItself(fold, view) || view.opened.some((each) => fold.contains(each)));
    drawn.set(fold, (fold.open = isOpen));
  }
  drawFindings(view);
  drawCoverage(view);
  byId("no-such").hidden = !view.missing.length;
  byId("no-such").textContent = `This report has no single finding ${view.missing.join(" or ")}.`;
  return view;
}

// Changes the address by `edit`, as a new step of the history unless it `amends` the last.
function record(edit, amends = false) {
  const words = address();
  for (const word of viewOf(words).missing) words.delete(word);
  edit(words);
  const hash = String(words).replace(/=(?=&|$)/g, "");
  if (hash !== location.hash.slice(1)) history[amends ? "replaceState" : "pushState"]("seen", "", `#${hash}`);
}

function flip(words, name, value) {
  if (words.has(name, value)) words.delete(name, value);
  else words.append(name, value);
}

function forget(words, isGone) {
  for (const word of bareWords(words)) if (isGone(elementCalled(word))) words.delete(word);
}

function focusOn(element) {
  const target = element.querySelector("summary") ?? element;
  if (target === element) element.tabIndex = -1;
  target.focus({ preventScroll: true });
  return target;
}

// The search field that the last step of the history was typed into. A word is one step, and not one for each letter.
let typingIn = null;

function onField({ target: field }) {
  const value = field.type === "checkbox" ? (field.checked ? "on" : "") : field.value;
  if (value === (address().get(field.name) ?? "")) return;
  record((words) => {
    if (value) words.set(field.name, value);
    else words.delete(field.name);
    if (field.form.id !== "filters" || field.name === "sort") return;
    // What the filter finds must be in sight, and what it rules out must go even if it is open.
    const filter = filterOf(viewOf(words));
    forget(words, (element) => element?.closest(".finding") && !filter(element.closest(".finding")));
    words.delete("closed");
  }, typingIn === field);
  typingIn = field.type === "search" ? field : null;
  draw();
}

// The browser has opened or closed it already. Nothing is drawn, since a row must not vanish as it is closed.
function onToggle({ target: fold }) {
  if (!drawn.has(fold) || drawn.get(fold) === fold.open) return;
  drawn.set(fold, fold.open);
  typingIn = null;
  record((words) => {
    forget(words, (element) => fold.contains(element));
    words.delete("closed", fold.id);
    const view = viewOf(words);
    if (!fold.open && opensItself(fold, view)) words.append("closed", fold.id);
    // What was open only because it held this one stays open.
    const holder = fold.parentElement.closest("details");
    const opened = fold.open ? [fold, ...all("details[open]", fold)] : holder?.open ? [holder] : [];
    for (const each of opened) if (!opensItself(each, view) && !view.opened.includes(each)) words.append(each.id, "");
  });
}

function change(edit) {
  typingIn = null;
  record(edit);
  draw();
}

function onMore(list, button) {
  const hidden = [...list.children].filter((item) => item.hidden);
  change((words) => flip(words, "all", list.id));
  // The button comes after all that it has revealed, so the keyboard goes on from the first of those.
  const first = [...list.children].find((item) => !item.hidden && hidden.includes(item));
  (first ? focusOn(first) : button.hidden ? focusOn(list) : button).scrollIntoView({ block: "nearest" });
}

function onRow({ target }) {
  if (!target.matches("button")) return;
  change((words) => flip(words, "row", target.value));
  byId(target.id).focus();
}

function onClear() {
  change((words) => {
    for (const field of all("#filters [name]")) words.delete(field.name);
  });
}

function leadTo(target) {
  focusOn(target);
  // A cause's heading belongs with its first finding.
  (target.matches(".finding:first-child") ? target.closest(".cause") : target).scrollIntoView();
}

function onArrival() {
  typingIn = null;
  const view = draw();
  // On Back and on reloading, the browser returns to where the user was.
  if (history.state) return;
  history.replaceState("seen", "");
  const target = view.missing.length ? byId("no-such") : view.opened.at(-1) ?? (view.field("cause") && byId("findings"));
  if (!target) return;
  // The browser's own jump to an id is still to come, and would take the focus away.
  const soon = () => setTimeout(leadTo, 0, target);
  if (document.readyState === "complete") soon();
  else addEventListener("load", soon);
}

for (const form of all("form")) {
  Object.assign(form, { hidden: false, oninput: onField, onchange: onField, onsubmit: (event) => event.preventDefault() });
}
for (const [list, button] of moreButtons) button.onclick = () => onMore(list, button);
byId("clear")?.addEventListener("click", onClear);
byId("by-op").onclick = onRow;
addEventListener("toggle", onToggle, true);
addEventListener("popstate", onArrival);
onArrival();

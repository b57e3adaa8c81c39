// What the other scripts share. Text from the data or the address reaches the page only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const data = JSON.parse(byId("data").textContent);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const synonyms = new Map(Object.entries(data.names));
const namesOf = (op) => (synonyms.get(op) ?? [op]).map((name) => name.toLowerCase());
const everyName = new Set(all("#ops option").map((option) => option.value.toLowerCase()));

// A test of an op's names and of further text, which must hold every word of the query between them.
function searchFor(query) {
  const tests = query.toLowerCase().split(/\s+/).filter(Boolean).map((word) => {
    const [short, long] = Object.entries(data.shortForms).find(([start]) => word.startsWith(start)) ?? ["", ""];
    const full = long + word.slice(short.length);
    // A whole name means that op, and not every op that it begins.
    if (full.includes(".") && everyName.has(full)) return (names) => names.includes(full);
    return (names, text) => text.includes(word) || names.some((name) => name.includes(full));
  });
  return (op, text = "") => tests.every((test) => test(namesOf(op), text));
}

// Putting figures and text on the page. Whatever comes from the server enters as text, never as
// markup. Text that the reader has selected is left alone until the selection goes.
"use strict";

const $ = (id) => document.getElementById(id);

// Formats

const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const several = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);

function clock(unixTime) {
  const date = new Date(1000 * unixTime), isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString("en-GB") : date.toLocaleString("sv");  // which is ISO 8601
}

function bytes(n) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= 1000;
  return `${count(n)} ${units[unit]}`;
}

function duration(seconds) {
  const s = Math.floor(seconds), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (h >= 24) return `${Math.floor(h / 24)} d ${h % 24} h`;
  if (h) return `${h} h ${m % 60} min`;
  return m ? `${m} min ${s % 60} s` : `${count(seconds)} s`;
}

// Invisible characters are spelled out. One such as U+202E would turn the rest of its line around.
function escaped(text) {
  const spelled = (hex) => (hex.length > 4 ? `\\U${hex.padStart(8, "0")}` : `\\u${hex.padStart(4, "0")}`);
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (found) => spelled(found.codePointAt(0).toString(16)));
}

// Elements

// Children are nodes or strings. Any that is empty, null or false is left out.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean).map((child) => (child instanceof Node ? child : escaped(child))));
  return made;
}

// `total` is null while it is unknown.
function bar(role, label, value, total) {
  const fill = element("div", "");
  const made = element("div", total ? "bar" : "bar unknown", fill);
  Object.assign(made, { role, ariaLabel: label });
  if (total) Object.assign(made, { ariaValueNow: value, ariaValueMax: total });
  fill.style.width = total ? `${Math.min(100, 100 * value / total)}%` : "0";
  return made;
}

// Updates

let isPointerDown = false;  // then a selection may be just beginning
addEventListener("pointerdown", () => { isPointerDown = true; });
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => { isPointerDown = false; });

function isSelected(node) {
  const selection = getSelection();
  if (!selection.rangeCount || (selection.isCollapsed && !isPointerDown)) return false;
  return selection.getRangeAt(0).intersectsNode(node);
}

function setText(node, text) {
  if (node.textContent !== escaped(text) && !isSelected(node)) node.textContent = escaped(text);
}

// Each of `rows` is a key, by which it is known again in the next update, and its cells.
function fillTable(id, rows) {
  const body = $(id);
  const titles = [...body.parentElement.querySelectorAll("th")].filter((th) => !th.hidden);
  if (!rows.length) {
    rows = [["", [Object.assign(element("td", "empty", body.dataset.empty), { colSpan: titles.length })]]];
  }
  const selected = new Set([...body.rows].filter(isSelected));
  const old = new Map([...body.rows].map((row) => [row.key, row]));
  const wanted = rows.map(([key, cells]) => {
    const row = old.get(key) ?? Object.assign(element("tr", ""), { key });
    old.delete(key);
    cells.forEach((cell, n) => {
      if (cell.classList.contains("labelled")) cell.dataset.label = titles[n].textContent.trim();
    });
    fillRow(row, cells);
    return row;
  });
  const kept = new Set(wanted);
  for (const row of [...body.rows]) {
    row.classList.toggle("past", !kept.has(row));
    if (!kept.has(row) && !selected.has(row)) row.remove();
  }
  // Moving a row would end a selection in it, so the other rows move around it.
  let next = null;
  for (const row of wanted.reverse()) {
    if (!selected.has(row) && (!row.isConnected || row.nextSibling !== next)) body.insertBefore(row, next);
    next = row;
  }
}

function fillRow(row, cells) {
  if (row.cells.length !== cells.length) return row.replaceChildren(...cells);
  cells.forEach((cell, n) => {
    if (!cell.isEqualNode(row.cells[n]) && !isSelected(row.cells[n])) row.cells[n].replaceWith(cell);
  });
}

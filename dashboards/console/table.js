// A table of rows, whose columns have units.

import { el, text } from "./dom.js";
import { format, isNumber } from "./format.js";
import { NAMES, link } from "./place.js";

const PROSE = ["summary", "fix"];

function meter(column, value, greatest) {
  const isGauge = column.bar === "gauge";
  const filled = Math.min(Math.max(value / (isGauge ? 1 : greatest), 0), 1) || 0;
  const tone = isGauge && (value >= 1 ? "bad" : value >= 0.8 ? "warn" : "good");
  return el("span", { class: "meter" }, el("i", { class: tone, style: { width: `${filled * 100}%` } }));
}

function content(column, row, greatest) {
  const value = row[column.name];
  if (column.draw) return column.draw(row);
  const shown = format(column.unit, value);
  if (column.bar) return el("span", { class: "metered" }, meter(column, value, greatest), el("span", {}, shown));
  if (!value) return shown;
  if (column.unit === "request") {
    return link({ request: value }, { class: "mono", "aria-label": `Request ${value}` }, `…${value.slice(-8)}`);
  }
  if (NAMES.includes(column.name)) return link({ [column.name]: value, request: null }, { title: `Only ${value}` }, text(shown));
  return text(shown);
}

const kind = (column) => (isNumber(column.unit) ? "number" : PROSE.includes(column.name) && "prose");

export const tableRow = (columns, row, greatest = {}) =>
  el("tr", {}, columns.map((column) => el("td", { class: kind(column) }, content(column, row, greatest[column.name]))));

export function table(title, columns, rows) {
  const bars = columns.filter((column) => column.bar);
  const greatest = Object.fromEntries(bars.map(({ name }) => [name, Math.max(...rows.map((row) => row[name]))]));
  const heads = columns.map((column) => el("th", { scope: "col", class: kind(column) }, column.title));
  const body = rows.map((row) => tableRow(columns, row, greatest));
  return el("div", { class: "scroll" },
    el("table", { "aria-label": title }, el("thead", {}, el("tr", {}, heads)), el("tbody", {}, body)));
}

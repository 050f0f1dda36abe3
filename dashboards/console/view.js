// A view's panels: asks for each, and draws it by its kind.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { el, every, fault, text } from "./dom.js";
import { exportButton } from "./download.js";
import { format } from "./format.js";
import { get, go, selection } from "./place.js";
import { table } from "./table.js";

const REFRESH_S = 30;
const AT_ONCE = 2;

function stat({ columns: [main, note] }, row) {
  return [
    el("p", { class: "figure" }, format(main.unit, row[main.name])),
    el("p", {}, text(format(note.unit, row[note.name])), ` ${note.title}`),
  ];
}

function drawing(panel, answer, tag) {
  if (panel.kind === "stat") return stat(panel, answer.rows[0]);
  if (!answer.rows.length) return [el("p", { class: "nothing" }, "Nothing to show.")];
  if (panel.kind === "table") return [table(panel.title, panel.columns, answer.rows)];
  return chart(panel, answer, panel.names === "tag" ? `tags.${tag}` : panel.names);
}

function card(panel, signal) {
  const body = el("div", { class: "body" });
  const tags = el("select", { id: "tag", "aria-label": "Tag to group by", hidden: true, onchange: () => go({ tag: tags.value }) });
  const params = () => ({ ...selection(), ...(panel.names === "tag" && { tag: tags.value }) });
  const path = `panels/${panel.id}`;
  const header = el("header", {},
    el("h2", {}, panel.title),
    el("button", { class: "quiet about", "aria-label": `About ${panel.title}`, "aria-describedby": `about-${panel.id}` }, "i"),
    el("span", { role: "tooltip", id: `about-${panel.id}` }, panel.description),
    el("span", { class: "spacer" }),
    panel.names === "tag" && tags,
    panel.kind !== "stat" && exportButton(panel.id, path, params, { class: "quiet", "aria-label": `Export ${panel.title}` }, "CSV"));
  const element = el("section", { id: panel.id, class: `card panel ${panel.kind}`, "aria-busy": "true", style: { "--width": panel.width } }, header, body);

  async function listTags() {
    const { choices } = await ask("choices/tags", selection(), signal);
    const names = new Set([get("tag"), ...choices].filter(Boolean));
    tags.replaceChildren(...[...names].map((name) => el("option", { value: name }, name)));
    tags.hidden = !names.size;
  }

  async function load() {
    if (signal.aborted || (body.hasChildNodes() && get("request"))) return;
    try {
      if (panel.names === "tag" && tags.hidden) await listTags();
      const answer = await ask(path, params(), signal);
      const stops = () => [...body.querySelectorAll("a, [tabindex]")];
      const focused = stops().indexOf(document.activeElement);
      body.replaceChildren(...drawing(panel, answer, tags.value));
      stops()[focused]?.focus({ preventScroll: true });
    } catch (error) {
      body.replaceChildren(fault(error));
    }
    element.setAttribute("aria-busy", "false");
  }
  return { element, load };
}

export function panels(view, signal) {
  const cards = view.panels.map((panel) => card(panel, signal));

  // A few at a time and in order, so that leaving the view leaves little work behind.
  function loadAll() {
    const waiting = [...cards];
    const work = async () => {
      while (waiting.length) await waiting.shift().load();
    };
    return Promise.all(Array.from({ length: AT_ONCE }, work));
  }
  loadAll().then(() => every(REFRESH_S, signal, loadAll));
  return el("div", { class: "grid" }, cards.map((each) => each.element));
}

// Saves a route's CSV as a file, page after page.

import { send } from "./api.js";
import { el } from "./dom.js";

const MAX_PAGES = 100;

async function download(name, path, params) {
  const pages = [];
  let cursor;
  do {
    const response = await send(path, { ...params, format: "csv", ...(cursor && { cursor }) });
    const page = await response.text();
    pages.push(pages.length ? page.slice(page.indexOf("\n") + 1) : page);
    cursor = decodeURIComponent(response.headers.get("x-meterhouse-next-cursor") ?? "");
  } while (cursor && pages.length < MAX_PAGES);
  if (cursor) throw new Error("An export has at most 100,000 requests: narrow the range, or filter.");
  if (!pages[0]) throw new Error("There is nothing to export.");
  // The byte-order mark tells a spreadsheet that this is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...pages], { type: "text/csv" }));
  el("a", { href, download: `meterhouse-${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** `params` is called at the click. */
export function exportButton(name, path, params, attributes, label) {
  const button = el("button", { type: "button", ...attributes }, label);
  button.addEventListener("click", async () => {
    if (button.textContent !== label) return;
    button.textContent = "Exporting…";
    await download(name, path, params()).catch((error) => alert(error.message));
    button.textContent = label;
  });
  return button;
}

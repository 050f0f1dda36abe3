// Where the person is. The view, the range, the filters and the open request are all in the URL.

import { el } from "./dom.js";

export const NAMES = ["model", "upstream", "team", "key", "user", "session", "outcome", "endpoint", "client", "billing", "requested_model"];
export const DEFAULT_SINCE = "30d";

export const get = (name) => new URLSearchParams(location.search).get(name);

export const filters = () =>
  [...new URLSearchParams(location.search)].filter(([name]) => NAMES.includes(name) || name.startsWith("tags."));

export const range = () => ({
  since: get("since") ?? DEFAULT_SINCE,
  until: get("until") ?? "",
  timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
});

export const selection = () => ({ ...range(), ...Object.fromEntries(filters()) });

/** Null takes a name out. */
function address(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return `?${query}`;
}

export function go(changes) {
  history.pushState(null, "", address(changes));
  dispatchEvent(new PopStateEvent("popstate"));
}

export function link(changes, attributes, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return el("a", { href: address(changes), onclick, ...attributes }, children);
}

// What comes before any chart: signing in, and how to send a first request.

import { ask, keepToken } from "./api.js";
import { el, fault } from "./dom.js";

export const brand = () => el("span", { class: "brand" }, el("img", { src: "icon.svg", alt: "" }), "Meterhouse");

export function signIn(onSignedIn) {
  const input = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = el("div", { hidden: true });

  async function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      if (/[^ -~]/.test(token)) throw Object.assign(new Error(), { status: 401 });
      await ask("panels", {}, undefined, token);
    } catch (error) {
      if (error.status === 401) error.message = "That is not a token of this Meterhouse.";
      problem.replaceChildren(fault(error));
      problem.hidden = false;
      return;
    }
    keepToken(token);
    onSignedIn();
  }
  return el("main", {},
    el("form", { class: "card sign-in", onsubmit },
      brand(),
      el("h1", {}, "Sign in"),
      el("p", { class: "muted" },
        "Use the admin token, or one with the scope read. Unless it is configured, the admin token is in the file ",
        el("code", {}, "admin_token"), " of the data folder, which the proxy names when it starts."),
      el("input", { autocomplete: "username", value: "meterhouse", hidden: true }),
      el("label", {}, "Token", input),
      problem,
      el("button", { class: "primary" }, "Sign in")));
}

export function welcome() {
  const base = new URL("..", location.href).href.replace(/\/$/, "");
  const exports = [`OPENAI_BASE_URL=${base}/v1`, `ANTHROPIC_BASE_URL=${base}`, `GOOGLE_GEMINI_BASE_URL=${base}`];
  const curl = [
    `curl ${base}/v1/chat/completions`,
    '-H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json"',
    `-d '{"model": "gpt-5-mini", "messages": [{"role": "user", "content": "Hello"}]}'`,
  ];
  return el("section", { class: "card welcome" },
    el("h1", {}, "Send your first request"),
    el("p", {}, "Point your SDK at Meterhouse, and run your program as it is."),
    el("pre", { tabindex: 0 }, exports.map((line) => `export ${line}`).join("\n")),
    el("p", {}, "Or try one from a shell. If this proxy has keys of its own, send one of those."),
    el("pre", { tabindex: 0 }, curl.join(" \\\n  ")),
    el("p", { class: "muted" }, "This page changes when a request comes. To look around first, run ", el("code", {}, "meterhouse demo"), "."));
}

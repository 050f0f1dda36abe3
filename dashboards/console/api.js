// The admin routes. The token lasts as long as the tab.

const KEPT_AS = "meterhouse-token";

export const hasToken = () => sessionStorage.getItem(KEPT_AS) !== null;
export const keepToken = (token) => sessionStorage.setItem(KEPT_AS, token);

export function signOut() {
  sessionStorage.removeItem(KEPT_AS);
  dispatchEvent(new Event("signedout"));
}

export async function send(path, params = {}, signal, token) {
  const headers = { Authorization: `Bearer ${token ?? sessionStorage.getItem(KEPT_AS)}` };
  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(params)}`, { headers, signal });
  } catch {
    throw new Error("The proxy doesn't answer.");
  }
  if (response.ok) return response;
  if (response.status === 401 && token === undefined) signOut();
  const said = await response.json().then((body) => body.error.message).catch(() => `status ${response.status}`);
  const error = new Error(said.replace(/^./, (first) => first.toUpperCase()));
  throw Object.assign(error, { status: response.status });
}

export const ask = async (...given) => (await send(...given)).json();

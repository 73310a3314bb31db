// What the pairing page and the machine's page share.

export const $ = (id) => document.getElementById(id);

/** Take a secret out of the address, so that it stays out of the history and off the screen. */
export function takeFromAddress(name) {
  const value = new URLSearchParams(location.hash.slice(1)).get(name);
  history.replaceState(null, "", location.pathname);
  return value;
}

/** GET the path, or POST the body to it. A refusal is thrown, with its `status`. */
export async function ask(path, body, headers = {}) {
  const posting = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers: { "content-type": "application/json", ...headers }, ...posting });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Make an event handler that shows its failure, and ignores a second click while it works. */
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    $("problem").textContent = "";
    try {
      await work();
    } catch (error) {
      $("problem").textContent = error.message;
    }
    busy = false;
  };
}

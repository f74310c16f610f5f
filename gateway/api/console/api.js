// The gateway's HTTP API.

import { search } from "./address.js";

const READ_TIMEOUT = 4000;
const ACT_TIMEOUT = 90000;

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** There was no answer, so nothing is known. */
export class NoAnswer extends Error {}

let csrfToken = "";

export function useSession(session) {
  csrfToken = session?.csrfToken ?? "";
}

/** A 64-bit integer stays text, since a JavaScript number would round it. */
const keepingDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

async function request(url, options, timeout) {
  let response, body;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(timeout) });
    body = JSON.parse(await response.text(), keepingDigits);
  } catch {
    const advice = options.method ? " Check what became of this before you try again." : "";
    throw new NoAnswer(`The gateway did not answer.${advice}`);
  }
  if (response.ok) return body;
  throw body?.error ? new Refusal(body.error) : new NoAnswer(`The gateway answered ${response.status}.`);
}

/** Relative, so that a proxy may serve the console under any path. */
export const address = (path, query = {}) => `api/${path}${search(query)}`;

export const get = (path, query, timeout = READ_TIMEOUT) => request(address(path, query), {}, timeout);

/** Returns a `get` for what seldom changes: it asks again only when the query has changed. */
export function remembered(path) {
  let asked, answer;
  return async (query) => {
    if (search(query) !== asked) [answer, asked] = [await get(path, query), search(query)];
    return answer;
  };
}

export function post(path, body = {}) {
  const headers = { "content-type": "application/json", "x-csrf-token": csrfToken };
  return request(address(path), { method: "POST", headers, body: JSON.stringify(body) }, ACT_TIMEOUT);
}

/**
 * A script cannot delete the session's cookie, and the network may be down. So a second cookie marks the session
 * as ended, and the gateway closes it at this browser's next request, whenever that comes.
 */
export function signOut({ signOutCookie, csrfToken: token }) {
  document.cookie = `${signOutCookie}=${token}; path=/; max-age=86400; samesite=strict`;
}

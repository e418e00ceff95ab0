// Requests to the service. Each has a time limit, and fails with a message for the user.

import { signOut, storedKey } from "./session.js";

const USUAL_SECONDS = 30;
const LONG_SECONDS = { flows: 300, "flows/series": 300, erasures: 300 }; // These may read the whole gallery.
const REVOKED = "You were signed out, because your key has been revoked. Ask your operator for another.";

export class ServiceError extends Error {
  /** `passing` says that the same request may well work later. */
  constructor(message, { status = null, type = null, passing = false } = {}) {
    super(message);
    Object.assign(this, { status, type, passing });
  }
}

/**
 * Calls `/v1/route`, and gives the reply's JSON, or its text if `accept` names another type.
 * A `body` is a FormData or is sent as JSON. A `key` is one that has not been accepted yet.
 */
export async function call(route, { query, body, signal, key, accept = "application/json" } = {}) {
  const headers = { Accept: accept, Authorization: `Bearer ${encodeURIComponent(key ?? storedKey())}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const address = `v1/${route}${query ? `?${entries(new URLSearchParams(), query)}` : ""}`;
  const request = { method: body ? "POST" : "GET", headers, body };
  const { response, text } = await exchange(address, request, signal, LONG_SECONDS[route] ?? USUAL_SECONDS);
  const type = response.headers.get("Content-Type") ?? "";
  if (response.ok && type.startsWith(accept)) return accept === "application/json" ? JSON.parse(text) : text;
  if (!type.startsWith("application/problem+json")) throw fromProxy(response.status);
  if (response.status === 401 && key === undefined) signOut({ reason: REVOKED });
  const problem = JSON.parse(text);
  throw new ServiceError(problem.detail, { ...problem, passing: response.status >= 500 || response.status === 408 });
}

/** A multipart body. A list repeats its field, and an empty value is left out. */
export const formData = (fields) => entries(new FormData(), fields);

function entries(target, fields) {
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values].flat()) if ((value ?? "") !== "") target.append(name, value);
  }
  return target;
}

async function exchange(address, request, cancel, seconds) {
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), 1000 * seconds);
  try {
    const signal = AbortSignal.any([limit.signal, cancel].filter(Boolean));
    const response = await fetch(address, { ...request, signal });
    return { response, text: await response.text() };
  } catch {
    cancel?.throwIfAborted();
    const cause = limit.signal.aborted ? `did not answer within ${seconds} seconds` : "cannot be reached";
    throw new ServiceError(`The service ${cause}.`, { passing: true });
  } finally {
    clearTimeout(timer);
  }
}

// The service answers every failure with a problem document, so anything else came from a proxy.
function fromProxy(status) {
  if (status === 413) return new ServiceError("The request is too large for this site's proxy. Use fewer pictures.");
  const message =
    status >= 500
      ? `The service is down or restarting (HTTP ${status} from a proxy).`
      : `Something other than the service answered (HTTP ${status}). You may have to sign in to your network again.`;
  return new ServiceError(message, { passing: true });
}

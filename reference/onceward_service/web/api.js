// The HTTP client. The login is a bearer token in localStorage.
const READ_TIMEOUT_MS = 8_000;
// A Pause can wait 35 seconds for an earlier request's proof to expire.
export const ACTION_TIMEOUT_MS = 90_000;

/** A failed request. `status` is the HTTP status, or 0 if no response arrived. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** POST `body` to the route `path`, and return the decoded response. Throws ApiError. */
export async function post(path, body = {}, { timeoutMs = READ_TIMEOUT_MS, token = localStorage.token } = {}) {
  let response, result;
  try {
    response = await fetch(`/api${path}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token ?? ""}` },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(timeoutMs),
    });
    result = await response.json();
  } catch (error) {
    const timedOut = error.name === "TimeoutError";
    throw new ApiError(timedOut ? `The service did not respond within ${timeoutMs / 1000} seconds` : "No response came from `onceward ui`", 0);
  }
  if (!response.ok) throw new ApiError(result.detail, response.status);
  return result;
}

/** Exchange the one-time `code` of a login link for a token, and store the token. */
export async function logIn(code) {
  localStorage.token = (await post("/login", { code })).data;
}

/** Stop using the token, and queue it for revokeQueuedTokens(). */
export function logOut() {
  localStorage[`revoke:${localStorage.token}`] = "";
  delete localStorage.token;
}

/** Revoke the tokens that logOut() queued. Return false if any is still valid on the server. */
export async function revokeQueuedTokens() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith("revoke:"))) {
    try {
      await post("/logout", {}, { token: key.slice("revoke:".length) });
    } catch (error) {
      if (error.status !== 401) return false;
    }
    delete localStorage[key];
  }
  return true;
}

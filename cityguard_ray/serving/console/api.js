// The key lives in this tab's session storage, and is gone when the tab closes.

export const session = {
  get key() {
    return sessionStorage.getItem("key");
  },
  set key(value) {
    value ? sessionStorage.setItem("key", value) : sessionStorage.removeItem("key");
  },
  site: null,
};

export async function request(route, body) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(session.key)}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(`v1/${route}`, { method: body ? "POST" : "GET", headers, body }).catch(
    () => Promise.reject(new Error("The service cannot be reached. Try again shortly.")),
  );
  if (response.ok) return response;
  if (response.status === 401) {
    session.key = null;
    dispatchEvent(new Event("refused"));
    throw new Error("That key is unknown or revoked. Ask your operator for one.");
  }
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The service answered ${response.status}. Try again shortly.`);
}

export const call = async (route, body) => (await request(route, body)).json();

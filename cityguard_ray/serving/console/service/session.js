// The key lives in this tab's session storage, once the service has accepted it.

export const storedKey = () => sessionStorage.getItem("key");
export const storeKey = (key) => sessionStorage.setItem("key", key);
export const forgetKey = () => sessionStorage.removeItem("key");

/** `cityguard demo --keep-running` passes its key in the fragment, which is sent to no server. */
export function adoptKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return false;
  storeKey(location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

/** Reloads, which leaves no picture or result behind for the next person. */
export function signOut({ reason = "", keepKey = false } = {}) {
  if (!keepKey) forgetKey();
  sessionStorage.setItem("reason", reason);
  dispatchEvent(new Event("signout"));
  location.reload();
}

/** Why the last session ended. It is told once. */
export function takeReason() {
  const reason = sessionStorage.getItem("reason");
  sessionStorage.removeItem("reason");
  return reason;
}

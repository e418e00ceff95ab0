// The key lives in this tab's session storage, once the service has accepted it.

export const storedKey = () => sessionStorage.getItem("key");
export const storeKey = (key) => sessionStorage.setItem("key", key);
export const forgetKey = () => sessionStorage.removeItem("key");

/**
 * Gives the key in the address, or null, and puts the address `instead` in its place.
 * `cityguard demo --keep-running` passes its key in the fragment, which is sent to no server.
 */
export function takeKeyFromAddress(instead) {
  if (!location.hash.startsWith("#key=")) return null;
  const key = location.hash.slice("#key=".length);
  history.replaceState(null, "", instead);
  return key;
}

/** Reloads, which leaves no picture or result behind for the next person. */
export function signOut({ reason = "", nextKey = null } = {}) {
  if (nextKey === null) forgetKey();
  else storeKey(nextKey);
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

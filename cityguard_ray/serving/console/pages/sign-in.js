import { ServiceError } from "../service/api.js";
import { forgetKey, storedKey, storeKey, takeReason } from "../service/session.js";
import { loadSite } from "../service/site.js";
import { fill, heading, html } from "../widgets/dom.js";
import { field, form, input, submitButton } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { Task } from "../widgets/task.js";

/** Shows the sign-in within `main`, and resolves to the site once the service has accepted a key. */
export function signIn(main) {
  return new Promise((resolve) => {
    const task = new Task();
    const attempt = (key) =>
      task.run("Signing in…", async (signal) => {
        const site = await loadSite(key, signal).catch((error) => {
          forgetKey();
          page.hidden = false;
          if (error.status !== 401) throw error;
          secret.focus();
          throw new ServiceError("That key is unknown or revoked. Ask your operator for one.");
        });
        storeKey(key);
        resolve(site);
      });
    const submit = () => {
      attempt(secret.value.trim());
      secret.value = "";
    };
    const secret = input("key", { type: "password", required: true, "data-missing": "Paste your key." });
    const help = "Your operator gives out keys. What you do is logged under your key's name.";
    const page = form(
      { submit, class: "card" },
      heading(1, "Sign in"),
      field("Key", secret, help),
      submitButton("Sign in"),
    );
    const [key, reason] = [storedKey(), takeReason()];
    fill(main, html("div", { class: "sign-in" }, task.element, page));
    page.hidden = key !== null;
    if (key !== null) attempt(key);
    else secret.focus();
    if (reason) fill(task.element, notice("error", reason));
  });
}

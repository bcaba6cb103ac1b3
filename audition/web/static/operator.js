// The forms that make an invite or a key. Its secret is shown here, once.
import { clearAlert, showError } from "./alerts.js";
import { element } from "./dom.js";
import { post } from "./gateway.js";
import { refresh } from "./live.js";

function secret(label, value) {
  const input = element("input", { value, readOnly: true, onfocus: () => input.select() });
  return element("label", {}, label, input);
}

function secretsOf({ name, role, url, key, sign_in_url }) {
  if (url) return [secret(`The invite link for ${name}`, url)];
  const signIn = role === "app" ? [] : [secret(`The sign-in link of ${name}`, sign_in_url)];
  return [...signIn, secret(`The key of ${name}`, key)];
}

for (const form of document.querySelectorAll("[data-makes]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [button, shown] = ["button", "[role=status]"].map((each) => form.querySelector(each));
    button.disabled = true;
    clearAlert();
    try {
      const made = await post(form.dataset.makes, Object.fromEntries(new FormData(form)));
      form.reset();
      shown.replaceChildren(...secretsOf(made), element("small", {}, "Copy it now. It is not shown again."));
      shown.querySelector("input").focus();
      refresh();
    } catch (error) {
      showError(error);
    }
    button.disabled = false;
  });
}

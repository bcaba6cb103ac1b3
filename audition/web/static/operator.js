// The operator's forms. A new invite's or key's secret is shown here, once.
import { clearAlert, confirmed, showError } from "./alerts.js";
import { element } from "./dom.js";
import { post } from "./gateway.js";
import { refresh } from "./live.js";

function secret(label, value) {
  const input = element("input", { value, readOnly: true, onfocus: () => input.select() });
  return element("label", {}, label, input);
}

function outcome({ name, role, url, key, sign_in_url, votes }) {
  if (votes !== undefined) return [element("p", {}, `${votes} ${votes === 1 ? "vote" : "votes"} voided.`)];
  const secrets = [
    url && secret(`The invite link for ${name}`, url),
    sign_in_url && role !== "app" && secret(`The sign-in link of ${name}`, sign_in_url),
    key && secret(`The key of ${name}`, key),
  ];
  return [...secrets.filter(Boolean), element("small", {}, "Copy it now. It is not shown again.")];
}

for (const form of document.querySelectorAll("[data-route]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [button, shown] = ["button", "[role=status]"].map((each) => form.querySelector(each));
    const { route, question } = form.dataset;
    if (question && !(await confirmed(question, button.textContent))) return;
    button.disabled = true;
    clearAlert();
    try {
      const made = await post(route, Object.fromEntries(new FormData(form)));
      form.reset();
      shown.replaceChildren(...outcome(made));
      shown.querySelector("input")?.focus();
      refresh();
    } catch (error) {
      showError(error);
    }
    button.disabled = false;
  });
}

import { byId } from "./dom.js";

function countTicks() {
  const ticked = new FormData(byId("compared")).getAll("ids").length;
  Object.assign(byId("compare"), { disabled: ticked < 2, textContent: `Compare ${ticked || ""}` });
}

byId("compared").addEventListener("change", countTicks);
addEventListener("pageshow", countTicks);
document.querySelector("[name=status]")?.addEventListener("change", ({ target }) => target.form.submit());

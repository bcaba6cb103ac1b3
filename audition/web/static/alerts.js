// Shows an error where it is always in view, and asks before what is hard to undo.
import { button, byId, element, withCode } from "./dom.js";
import { isSignedOut } from "./gateway.js";

export function clearAlert() {
  byId("alert").hidden = true;
  byId("alert").replaceChildren();
}

export function showAlert(...content) {
  byId("alert").replaceChildren(...content.flat().filter(Boolean));
  byId("alert").hidden = false;
}

export const problemLines = (error) =>
  (error.problems?.length ? error.problems : [error]).map(({ message, fix = "" }) =>
    element("p", {}, withCode(`${message} ${fix}`)),
  );

export function showError(error, retry) {
  if (isSignedOut(error)) return showSignedOut();
  const buttons = [retry && button("Try again", retry), button("Dismiss", clearAlert, "quiet")];
  showAlert(problemLines(error), element("div", { className: "buttons" }, buttons));
}

export function showSignedOut() {
  const href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
  showAlert(
    element("p", {}, "You have been signed out. Sign in as before, and you can go on from here."),
    element("a", { className: "button", href }, "Sign in again"),
  );
}

export function confirmed(question, verb) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  dialog.querySelector(".primary").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

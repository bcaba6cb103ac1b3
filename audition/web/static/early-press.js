// On a slow line a page shows before its modules have come, and a button would do nothing, or send
// its form the browser's own way. So the last press is held until they have run. Enter in a form
// counts as a press. This is no module, because it must run before the page shows.
{
  let held;
  const hold = (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    event.preventDefault();
    event.stopPropagation();
    held = button;
  };
  addEventListener("click", hold, true);
  addEventListener("DOMContentLoaded", () => {
    removeEventListener("click", hold, true);
    held?.click();
  });
}

import { post, showError } from "./gateway.js";

const button = document.getElementById("resubmit");
const { id, status, stages } = button.dataset;

button.addEventListener("click", async () => {
  button.disabled = true;
  try {
    const record = await post(`/models/${id}/resubmit`);
    location.assign(`/submissions/${record.submission_id}`);
  } catch (error) {
    showError(error);
    button.disabled = false;
  }
});

if (status === "pending" || status === "tearing_down") {
  setInterval(async () => {
    const response = await fetch(`/models/${id}`).catch(() => null);
    if (!response?.ok) return;
    const record = await response.json();
    if (record.status !== status || record.stages.length !== Number(stages)) location.reload();
  }, 3000);
}

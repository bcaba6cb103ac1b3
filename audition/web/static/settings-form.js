// Moves a submission's fields into the form's inputs, and out again.
import { byId } from "./dom.js";
import { failure } from "./gateway.js";

const form = byId("submission");
const presets = JSON.parse(form.dataset.presets);
const inputs = [...form.querySelectorAll("[data-field]")];
const formatters = inputs.filter((each) => each.dataset.kind === "formatter");
const templatesOf = (select) => byId(`${select.id}-templates`);
const lookUp = (fields, input) => input.dataset.field.split(".").reduce((inner, name) => inner?.[name], fields);
const asText = (value) => (Array.isArray(value) ? JSON.stringify(value) : `${value ?? ""}`);

// Numbers go as they were typed. The gateway says what is wrong with one, as it would in a file.
function valueOf({ dataset: { kind, field }, value, checked }) {
  if (kind === "flag") return checked || undefined;
  if (kind === "template") return value;
  if (kind === "formatter" && value === "custom") return {};
  if (kind !== "list" || !value.trim()) return value.trim() || undefined;
  try {
    return JSON.parse(value);
  } catch {
    throw failure("invalid_field", `\`${field}\` is not a JSON list.`, 'Write it as in `["\\n", "User:"]`.');
  }
}

export function readFields() {
  const fields = {};
  const isOfPreset = (input) => formatters.some((each) => templatesOf(each).contains(input) && each.value !== "custom");
  for (const input of inputs.filter((each) => !isOfPreset(each))) {
    const [outer, inner] = input.dataset.field.split(".");
    const value = valueOf(input);
    if (value !== undefined) fields[outer] = inner ? { ...fields[outer], [inner]: value } : value;
  }
  return fields;
}

export function writeFields(given) {
  const fields = { ...given };
  for (const { id } of formatters.filter((each) => typeof given[each.id] === "object" && given[each.id])) {
    const templates = { ...presets.pygmalion, ...given[id] };
    const isSame = (preset) => Object.entries(preset).every(([name, text]) => templates[name] === text);
    fields[id] = Object.keys(presets).find((name) => isSame(presets[name])) ?? templates;
  }
  for (const input of inputs) {
    const value = lookUp(fields, input);
    put(input, input.dataset.kind === "formatter" && typeof value === "object" && value ? "custom" : value);
    if (value !== undefined && input.closest("details")) input.closest("details").open = true;
  }
  formatters.forEach(showTemplates);
}

// What preflight chose for a field that was left empty.
export function showDefaults(submission) {
  for (const input of inputs.filter((each) => "default" in each.dataset && !each.value)) {
    input.placeholder = asText(lookUp(submission, input) ?? input.dataset.default);
  }
}

export function readSweep() {
  const values = (input) => input.value.split(",").map((each) => each.trim()).filter(Boolean);
  const varied = [...form.querySelectorAll("[data-vary]")].filter((input) => values(input).length);
  return varied.length ? Object.fromEntries(varied.map((input) => [input.dataset.vary, values(input)])) : undefined;
}

function put(input, value) {
  if (input.dataset.kind === "flag") input.checked = value === true;
  else input.value = asText(value);
  if (input.selectedIndex < 0) input.value = ""; // The default has no value of its own.
}

// A preset's templates are shown too. Changing one makes them the submitter's own.
function showTemplates(select) {
  const templates = templatesOf(select);
  const own = [...templates.querySelectorAll("[data-field]")];
  const isBlank = own.every((each) => each.type === "checkbox" || !each.value);
  const preset = presets[select.value] ?? (select.value === "custom" && isBlank && presets.pygmalion);
  if (preset) for (const input of own) put(input, lookUp({ [select.id]: preset }, input));
  templates.hidden = !preset && select.value !== "custom";
}

for (const select of formatters) {
  select.addEventListener("input", () => showTemplates(select));
  templatesOf(select).addEventListener("input", () => (select.value = "custom"));
}

// Calls the gateway's routes. It takes a session's POST only with the Audition-Page header.
export const get = (path, options) => call("GET", path, options);

export const post = (path, fields = {}, options = {}) =>
  call("POST", path, { ...options, body: fields instanceof Blob ? fields : JSON.stringify(fields) });

export const failure = (code, message, fix = "") => Object.assign(new Error(message), { code, fix });

export const isSignedOut = (error) => ["key_missing", "key_invalid"].includes(error.code);

// crypto.randomUUID exists only under HTTPS and on loopback.
export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const pause = (seconds, signal) =>
  new Promise((resolve) => {
    setTimeout(resolve, seconds * 1000);
    signal?.addEventListener("abort", resolve);
  });

async function call(method, path, { headers, body, signal } = {}) {
  let response, text;
  try {
    headers = { "Audition-Page": "1", Accept: "application/json", ...headers };
    response = await fetch(path, { method, headers, body, signal });
    text = await response.text();
  } catch {
    if (signal?.aborted) throw failure("cancelled", "Cancelled.");
    throw failure("no_answer", "The site does not answer.", "Try again shortly.");
  }
  const answer = response.headers.get("Content-Type")?.includes("json") && text ? JSON.parse(text) : null;
  if (response.ok) return answer;
  if (answer?.error) throw Object.assign(new Error(), answer.error);
  throw failure("no_answer", `The site answered with error ${response.status}.`, "Try again shortly.");
}

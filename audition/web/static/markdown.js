// A text with its Markdown. The gateway parses it, and only these tags are made, with no address.
import { element } from "./dom.js";
import { post } from "./gateway.js";

const TAGS = new Set(["p", "em", "strong", "s", "code", "pre", "ul", "ol", "li", "blockquote"]);

// If it cannot be parsed just now, it is shown as it was written.
export async function parsed(text, cancelled) {
  const signal = AbortSignal.any([AbortSignal.timeout(15_000), cancelled].filter(Boolean));
  return { text, nodes: await post("/markdown", { text }, { signal }).catch(() => null) };
}

export const formatted = ({ text, nodes }, className) =>
  element("div", { className: `text ${className}`, dir: "auto" }, (nodes ?? [text]).map(built));

function built(node) {
  if (typeof node === "string") return node;
  const tag = TAGS.has(node.tag) ? node.tag : "span";
  return element(tag, tag === "ol" ? { start: node.start ?? 1 } : {}, node.children.map(built));
}

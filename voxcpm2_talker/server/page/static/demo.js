// What the page says only for the `demo` model, which knows few words.

import * as api from "./api.js";
import { $ } from "./dom.js";
import { spokenPart } from "./spoken-text.js";

const MAX_NAMED = 8;
const PACE = 0.1; // it speaks word by word, and slowly
const WORD = /[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:['’]\p{L}+)*/gu;

let known = null; // for any other model

/** `root` is the model's folder, which tells the demo under another served name. */
export async function noteIfDemo({ id, root = "" }) {
  if (id !== "demo" && !/(^|voxcpm2_talker[/\\])demo$/.test(root)) return;
  const words = await api.demoWords();
  known = new Set(words.flatMap((word) => [word, word.toUpperCase(), word[0].toUpperCase() + word.slice(1)]));
  $("demo-words").textContent = words.join(", ");
  $("demo-note").hidden = false;
  checkDemoWords();
}

export function checkDemoWords() {
  const remark = demoRemark($("text").value);
  Object.assign($("unknown-words"), { textContent: remark, hidden: !remark });
}

/** Returns a sentence that names the words of a text that the demo does not know, or "". */
export function demoRemark(text) {
  if (!known) return "";
  const unknown = [...new Set(spokenPart(text).match(WORD))].filter((word) => !known.has(word));
  if (!unknown.length) return "";
  const named = unknown.slice(0, MAX_NAMED).map((word) => `“${word}”`);
  if (unknown.length > MAX_NAMED) named.push(`${unknown.length - MAX_NAMED} more`);
  return `The demo model cannot say ${new Intl.ListFormat("en-GB", { type: "disjunction" }).format(named)}.`;
}

/** The demo's pace for `Words`, or nothing for another model. */
export function demoPace() {
  return known ? PACE : undefined;
}

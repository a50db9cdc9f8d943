// Shows the text of a take, and marks the word that is being heard.

import { $ } from "./dom.js";

const REACH = 2000; // characters in which a word is looked for, past tags and separators
const SHOWN = 600; // characters around the word, so that a book costs no more than a line
const PAUSES = /<\/?break\b[^<>]*>/gi;
const LEADING_BRACKET = /^\s*\((?:[^()]|\([^()]*\))*\)/;

const blanked = (text, pattern) => text.replace(pattern, (part) => " ".repeat(part.length));

export class Words {
  #text;
  #searched;
  #timed = [];
  #end = 0;

  constructor(text = "") {
    this.#text = text;
    this.#searched = blanked(text, PAUSES);
  }

  add(timestamps) {
    for (const { word, start_ms } of timestamps) {
      // Words come as they were written, so a leading bracket that the first one lacks is a style.
      const isAfterStyle = this.#end === 0 && !word.startsWith("(");
      if (isAfterStyle) this.#searched = blanked(this.#searched, LEADING_BRACKET);
      const found = this.#searched.slice(this.#end, this.#end + REACH).indexOf(word);
      if (found < 0) continue;
      const from = this.#end + found;
      this.#end = from + word.length;
      this.#timed.push({ from, to: this.#end, start: start_ms / 1000 });
    }
  }

  /** `seconds` is null while nothing plays. */
  show(seconds) {
    const heard = seconds === null ? null : this.#timed.findLast(({ start }) => start <= seconds);
    const { from, to } = heard ?? { from: 0, to: 0 };
    const first = Math.max(0, from - (from % SHOWN) - SHOWN / 4);
    const parts = [first, from, to, Math.max(to, first + 1.5 * SHOWN)];
    [...$("words").children].forEach((element, index) => {
      const text = this.#text.slice(parts[index], parts[index + 1]);
      if (element.textContent !== text) element.textContent = text;
    });
    $("words").hidden = !this.#text;
    const mark = $("words").children[1];
    $("words").scrollTop = mark.offsetTop - mark.offsetHeight;
  }
}

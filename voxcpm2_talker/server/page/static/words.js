// Shows the spoken text, and marks the word that is playing.

import { $ } from "./dom.js";

const SEARCH_CHARACTERS = 2000; // characters in which a word is looked for, past tags and separators
const SHOWN_CHARACTERS = 600; // characters around the word, so that a book costs no more than a line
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
      const found = this.#searched.slice(this.#end, this.#end + SEARCH_CHARACTERS).indexOf(word);
      if (found < 0) continue;
      const from = this.#end + found;
      this.#end = from + word.length;
      this.#timed.push({ from, to: this.#end, start: start_ms / 1000 });
    }
  }

  /** `seconds` is null while nothing plays. */
  show(seconds) {
    const current = seconds === null ? null : this.#timed.findLast(({ start }) => start <= seconds);
    const { from, to } = current ?? { from: 0, to: 0 };
    const first = Math.max(0, from - (from % SHOWN_CHARACTERS) - SHOWN_CHARACTERS / 4);
    const parts = [first, from, to, Math.max(to, first + 1.5 * SHOWN_CHARACTERS)];
    [...$("words").children].forEach((element, index) => {
      const text = this.#text.slice(parts[index], parts[index + 1]);
      if (element.textContent !== text) element.textContent = text;
    });
    $("words").hidden = !this.#text;
    const mark = $("words").children[1];
    $("words").scrollTop = mark.offsetTop - mark.offsetHeight;
  }
}

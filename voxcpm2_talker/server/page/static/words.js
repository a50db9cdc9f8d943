// Shows the spoken text, and marks the word that is playing.

import { $, setText } from "./dom.js";
import { spokenPart } from "./spoken-text.js";
import { USUAL_PACE, lengthOf, soundingSeconds, wordsBegun } from "./word-guess.js";

const SEARCH_CHARACTERS = 2000; // characters in which a word is looked for, past tags and separators
const SHOWN_CHARACTERS = 600; // characters around the word, so that a book costs no more than a line
const CATCH_UP_FRAMES = 12; // a mark that is further behind than this many words skips some

export class Words {
  #text;
  #audio;
  #spoken;
  #timed = [];
  #end = 0; // of the timed words, in the text
  #endSeconds = 0;
  #sounded; // the seconds of sound and the length of the timed words, which give the voice's pace
  #length = 1;
  #followed = -1; // the index of the word that `follow` has marked

  constructor(text, audio, pace = USUAL_PACE) {
    this.#text = text;
    this.#audio = audio;
    this.#spoken = spokenPart(text);
    this.#sounded = pace;
  }

  add(timestamps) {
    for (const { word, start_ms, end_ms } of timestamps) {
      // Words come as they were written, so a leading bracket that the first one lacks is a style.
      if (this.#end === 0) this.#spoken = spokenPart(this.#text, !word.startsWith("("));
      this.#endSeconds = end_ms / 1000;
      this.#sounded += soundingSeconds(this.#audio.peaks, start_ms / 1000, this.#endSeconds);
      this.#length += lengthOf(word);
      const found = this.#untimedText().indexOf(word);
      if (found < 0) continue;
      const from = this.#end + found;
      this.#end = from + word.length;
      this.#timed.push({ from, to: this.#end, start: start_ms / 1000 });
    }
  }

  /** Marks the word at a time of a replay. `seconds` is null while nothing plays. */
  show(seconds) {
    this.#mark(seconds === null ? null : this.#timed.findLast(({ start }) => start <= seconds));
  }

  /** Marks the words of a live speech in order: where times correct a guess, it waits or catches up. */
  follow(seconds) {
    const guessed = this.#guess(seconds);
    const heard = this.#timed.findLastIndex(({ start }) => start <= seconds) + guessed.length;
    if (heard > this.#followed) this.#followed += Math.ceil((heard - this.#followed) / CATCH_UP_FRAMES);
    const word = this.#timed[this.#followed] ?? guessed[this.#followed - this.#timed.length];
    if (word || this.#followed < 0) this.#mark(word);
  }

  /** Returns the words that have begun by this time, and have no times yet. */
  #guess(seconds) {
    if (seconds <= this.#endSeconds) return [];
    const pace = this.#sounded / this.#length;
    const words = wordsBegun(this.#untimedText(), this.#audio.peaks, this.#endSeconds, seconds, pace);
    return words.map(({ from, to }) => ({ from: this.#end + from, to: this.#end + to }));
  }

  #untimedText() {
    return this.#spoken.slice(this.#end, this.#end + SEARCH_CHARACTERS);
  }

  #mark(word) {
    const { from, to } = word ?? { from: 0, to: 0 };
    const first = Math.max(0, from - (from % SHOWN_CHARACTERS) - SHOWN_CHARACTERS / 4);
    const parts = [first, from, to, Math.max(to, first + 1.5 * SHOWN_CHARACTERS)];
    [...$("words").children].forEach((element, index) => {
      setText(element, this.#text.slice(parts[index], parts[index + 1]));
    });
    $("words").hidden = !this.#text;
    const mark = $("words").children[1];
    $("words").scrollTop = mark.offsetTop - mark.offsetHeight;
  }
}

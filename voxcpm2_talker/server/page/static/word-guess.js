// Guesses which word is playing from the sound so far, since times come only after their segment.

import { PEAKS_PER_SECOND } from "./speech-audio.js";

export const USUAL_PACE = 0.043; // seconds of sound for each unit of `lengthOf`

const SOUNDING = 0.015; // a lower peak is a pause
const PAUSE_PEAKS = 4; // a shorter gap may be a consonant
const SHARE_BEFORE_PAUSE = 0.4; // of a word's expected length, after which a pause ends it
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}"; // each character is a word, as on the server
const WORD = new RegExp(`[${UNSPACED}][\\p{P}\\p{M}\\p{Lm}]*|[^\\s${UNSPACED}]+`, "gu");
const SYLLABLE = new RegExp(`[${UNSPACED}\\p{sc=Hangul}\\p{N}]`, "gu");

/** Returns how long a word takes, in units of about one letter. */
export function lengthOf(word) {
  return 2 + (word.match(/\p{L}/gu)?.length ?? 0) + 2 * (word.match(SYLLABLE)?.length ?? 0);
}

export function soundingSeconds(peaks, start, end) {
  return peaksBetween(peaks, start, end).filter((peak) => peak >= SOUNDING).length / PEAKS_PER_SECOND;
}

/** Returns the `from` and `to` of each word of a text that has begun between two times. */
export function wordsBegun(text, peaks, start, end, pace) {
  const words = [...text.matchAll(WORD)].filter(([word]) => /[\p{L}\p{N}]/u.test(word));
  let count = 0;
  let share = Infinity; // of the current word that has sounded
  let gap = 0;
  for (const peak of peaksBetween(peaks, start, end)) {
    if (peak < SOUNDING) {
      gap++;
      continue;
    }
    if (share >= (gap >= PAUSE_PEAKS ? SHARE_BEFORE_PAUSE : 1)) {
      if (count === words.length) break;
      count++;
      share = 0;
    }
    share += 1 / (PEAKS_PER_SECOND * pace * lengthOf(words[count - 1][0]));
    gap = 0;
  }
  return words.slice(0, count).map(({ 0: word, index }) => ({ from: index, to: index + word.length }));
}

function peaksBetween(peaks, start, end) {
  return peaks.slice(Math.round(start * PEAKS_PER_SECOND), Math.round(end * PEAKS_PER_SECOND));
}

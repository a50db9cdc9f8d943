// Plays chunks as they arrive, each from the very sample at which the one before it ends.

import { RATE } from "./speech-audio.js";

const FIRST_DELAY = RATE / 10; // room for a chunk that is a little late
const MAX_DELAY = 2 * RATE;
const MARGIN = RATE / 50; // a chunk that is due sooner than this might miss its start
const MAX_SCHEDULED = 64; // a long text arrives far ahead, and each scheduled chunk costs work

export class Player {
  #context = new AudioContext({ sampleRate: RATE });
  #waiting = [];
  #scheduled = 0;
  #scheduledSamples = 0;
  #end = 0; // where the scheduled audio ends, in samples of the context's clock
  #onIdle = () => {};
  #isClosed = false;
  stalls = 0; // times that the audio ran out before more came

  get playedSeconds() {
    const ahead = Math.max(0, this.#end / RATE - this.#context.currentTime);
    return Math.max(0, this.#scheduledSamples / RATE - ahead);
  }

  add(chunk) {
    this.#waiting.push(chunk);
    this.#refill();
  }

  /** Resolves once all that was added has been heard, or the player is closed. */
  async drain() {
    if (this.#scheduled > 0) await new Promise((resolve) => (this.#onIdle = resolve));
  }

  close() {
    if (this.#isClosed) return;
    [this.#isClosed, this.#waiting, this.#scheduled] = [true, [], 0];
    this.#context.close();
    this.#onIdle();
  }

  #refill() {
    while (this.#waiting.length && this.#scheduled < MAX_SCHEDULED) {
      this.#schedule(this.#waiting.shift());
    }
    // A Bluetooth speaker is well behind the context's clock, and closing would cut it short.
    const lag = this.#context.baseLatency + (this.#context.outputLatency ?? 0);
    if (!this.#scheduled) setTimeout(this.#onIdle, 1000 * lag);
  }

  #schedule(chunk) {
    const buffer = new AudioBuffer({ length: chunk.length, sampleRate: RATE });
    buffer.copyToChannel(Float32Array.from(chunk, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    source.onended = () => {
      this.#scheduled--;
      this.#refill();
    };
    const start = this.#nextStart();
    source.start(start / RATE);
    this.#end = start + chunk.length;
    this.#scheduledSamples += chunk.length;
    this.#scheduled++;
  }

  /** Each stall waits twice as long as the last, so a slow server gives pauses and no stutter. */
  #nextStart() {
    const now = Math.ceil(this.#context.currentTime * RATE);
    if (this.#end >= now + MARGIN) return this.#end;
    if (this.#end) this.stalls++;
    return now + Math.min(FIRST_DELAY * 2 ** this.stalls, MAX_DELAY);
  }
}

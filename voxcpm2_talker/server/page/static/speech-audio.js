// The audio of one request, and how long it took to arrive.

export const RATE = 48000;
export const PEAKS_PER_SECOND = 50;
// The server's tag, with two zeros that end it and make its length even.
const COMMENT =
  "AI-generated audio. http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia\0\0";
const INFO = ["INFOICMT", Uint32Array.of(COMMENT.length), COMMENT];
const TAG = new Blob(["LIST", Uint32Array.of(12 + COMMENT.length), ...INFO]);
const PEAK_SAMPLES = RATE / PEAKS_PER_SECOND;

export class SpeechAudio {
  #chunks = [];
  #began = performance.now();
  #samples = 0;
  peaks = []; // from 0 to 1, for the waveform and the marks
  firstAudioSeconds = null;
  realTimeFactor = null;

  get seconds() {
    return this.#samples / RATE;
  }

  add(chunk) {
    const elapsed = (performance.now() - this.#began) / 1000;
    this.#chunks.push(chunk);
    for (const sample of chunk) {
      const index = Math.floor(this.#samples++ / PEAK_SAMPLES);
      this.peaks[index] = Math.max(this.peaks[index] ?? 0, Math.abs(sample) / 32768);
    }
    this.firstAudioSeconds ??= elapsed;
    this.realTimeFactor = elapsed / this.seconds;
  }

  wav() {
    const bytes = 2 * this.#samples;
    const format = [
      Uint16Array.of(1, 1), // PCM, in one channel
      Uint32Array.of(RATE, 2 * RATE), // samples and bytes a second
      Uint16Array.of(2, 16), // bytes and bits a sample
    ];
    const size = Uint32Array.of(36 + bytes + TAG.size);
    const header = ["RIFF", size, "WAVEfmt ", Uint32Array.of(16), ...format];
    const data = ["data", Uint32Array.of(bytes), ...this.#chunks];
    return new Blob([...header, ...data, TAG], { type: "audio/wav" });
  }
}

// A recording, and the clip that the server makes of it.

import * as api from "./api.js";
import { clockTime } from "./dom.js";
import { checkRecording } from "./errors.js";

export class Clip {
  #onChange;
  #denoise = null; // for which `#result` was asked
  #result = null;
  #request = new AbortController();
  sent = null; // the share of the upload that has been sent, while the server is waited for
  prepared = null; // the clip as `url` and as `wav`, with its `note` and `remarks`

  constructor(recording, onChange) {
    this.recording = recording;
    this.#onChange = onChange;
  }

  /** Returns `prepared`. It asks the server again only after a failure, or for another `denoise`. */
  prepare(denoise) {
    if (this.#result && denoise === this.#denoise) return this.#result;
    this.cancel();
    this.#denoise = denoise;
    this.#request = new AbortController();
    checkRecording(this.recording);
    this.#result = this.#fetch(denoise, this.#request.signal);
    return this.#result;
  }

  /** Ends any preparation, and forgets its result. */
  cancel() {
    this.#request.abort();
    this.#result = this.prepared = null;
    this.#setSent(null);
  }

  async #fetch(denoise, signal) {
    this.#setSent(0);
    try {
      const reply = await api.previewClip(this.recording, { denoise }, (sent) => this.#setSent(sent), signal);
      const wav = new File([api.bytesOf(reply.ref_audio.split(",")[1])], this.recording.name, { type: "audio/wav" });
      this.prepared = { url: reply.ref_audio, wav, note: noteOf(reply.recording), remarks: reply.remarks };
      this.#setSent(null);
      return this.prepared;
    } catch (error) {
      if (!signal.aborted) this.cancel();
      error.field = "clip";
      throw error;
    }
  }

  #setSent(share) {
    this.sent = share;
    this.#onChange();
  }
}

/** Returns what the server chose and did, as sentences. */
function noteOf({ seconds, start, end, is_cut, is_levelled, is_denoised }) {
  const length = `${(end - start).toFixed(1)} s`;
  const choice = is_cut
    ? `Using ${length} of this ${clockTime(seconds)} recording, from ${clockTime(start)} to ${clockTime(end)}.`
    : `Using the whole recording, ${length}.`;
  return [choice, is_denoised && "Noise was removed.", is_levelled && "The level was set."].filter(Boolean).join(" ");
}

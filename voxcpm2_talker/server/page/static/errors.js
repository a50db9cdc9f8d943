// Gives the server's refusals plain words, and refuses at once what the server would.

const MAX_NAME_CHARACTERS = 200;
const MAX_RECORDING_MEBIBYTES = 511; // the route takes 512, with the form around it
const INVISIBLE = /^[\s\p{Cc}\p{Cf}\p{Mn}\p{Me}\p{Default_Ignorable_Code_Point}\u2800]*$/u;
// The server's messages about a recording begin with the name of its field.
const RECORDING_FIELD = /^(audio_sample|ref_audio)\b/;
const UNREADABLE = "That file is not audio that can be read. Try wav, mp3, m4a or flac.";
// Why a request got a 429, by its `X-Refusal-Cause`.
const LIMITS = new Map([
  ["queue_full", "The server is busy."],
  ["too_many_streams", "The server is speaking to as many listeners as it can."],
  ["caller_streams", "Your key is already in use for as many speeches at once as it may have."],
  ["caller_characters", "Your key has used up its text for this minute."],
]);

/** An error to show beside the field with this id. */
export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

export class KeyError extends Error {
  constructor(message, isWrong = true) {
    super(message);
    this.isWrong = isWrong;
  }
}

/** A reply with an error's status. `said` is the server's own message, if it gave one. */
export class Refusal extends Error {
  constructor({ status, headers }, said) {
    super();
    this.status = status;
    this.retrySeconds = Number(headers.get("Retry-After")) || 1;
    this.field = RECORDING_FIELD.test(said) ? "clip" : undefined;
    this.message = this.#inPlainWords(said, headers.get("X-Refusal-Cause"));
  }

  #inPlainWords(said, cause) {
    const wait = this.retrySeconds > 1 ? `${this.retrySeconds} seconds` : "a moment";
    if (this.status === 429) {
      return `${LIMITS.get(cause) ?? "The server is busy, or your key is at its limit."} Try again in ${wait}.`;
    }
    if (this.status === 413) return "That is too large for this server. Send something shorter.";
    if ([502, 503, 504].includes(this.status)) return `The server is not available. Try again in ${wait}.`;
    if (!said) return `The server answered ${this.status}.`;
    if (this.field && said.includes("cannot be decoded")) return UNREADABLE; // it quotes FFmpeg
    const text = said.replace(RECORDING_FIELD, "The recording");
    return text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
  }
}

export function checkText(text) {
  if (INVISIBLE.test(text)) throw new Error("Type some words to speak.");
}

export function checkRecording({ size }) {
  if (!size) throw new FieldError("clip", "That recording is empty.");
  if (size > MAX_RECORDING_MEBIBYTES * 2 ** 20) {
    throw new FieldError("clip", `That file is larger than ${MAX_RECORDING_MEBIBYTES} MiB. Try it as mp3 or m4a.`);
  }
}

export function checkName(name) {
  const refuse = (why) => {
    throw new FieldError("name", why);
  };
  if (INVISIBLE.test(name) || /^\.\.?$/.test(name)) refuse("Type a name that can be seen, such as Anna.");
  if (/[/\\]/.test(name)) refuse("A name cannot hold a slash.");
  if (/\p{Cc}/u.test(name)) refuse("A name cannot hold a tab or another control character.");
  if ([...name].length > MAX_NAME_CHARACTERS) refuse(`A name may have ${MAX_NAME_CHARACTERS} characters.`);
  if (name.toLowerCase() === "default") refuse("That name is reserved. Choose another.");
}

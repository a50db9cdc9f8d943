// The server's routes. Every URL is relative, so that the page works under a root path.

import { FieldError, toUserError } from "./errors.js";

const VOICES = "v1/audio/voices";
const MAX_CLIP_MEGABYTES = 100; // in base64, that nearly fills the largest body that is taken

export class KeyError extends Error {
  constructor(message, isWrong = true) {
    super(message);
    this.isWrong = isWrong;
  }
}

let credentials = {};

export function useKey(key) {
  try {
    credentials = Object.fromEntries(new Headers({ Authorization: `Bearer ${key}` }));
  } catch {
    throw new KeyError("That key has a character that a browser cannot send.");
  }
}

export async function modelName() {
  const { data } = await (await call("v1/models")).json();
  return data[0]?.id ?? "";
}

export async function listVoices() {
  const { voices, uploaded_voices = [] } = await (await call(VOICES)).json();
  const saved = new Map(uploaded_voices.map(({ name }) => [name.toLowerCase(), name]));
  return voices.map((voice) => {
    const id = voice.id ?? voice;
    return { id, name: saved.get(id) ?? voice.name ?? id, isSaved: saved.has(id) };
  });
}

export async function deleteVoice(id) {
  await call(`${VOICES}/${encodeURIComponent(id)}`, { method: "DELETE" });
}

export async function saveVoice(name, clip, transcript) {
  const body = new FormData();
  body.set("name", name);
  body.set("consent", "page");
  body.set("audio_sample", clip);
  if (transcript) body.set("ref_text", transcript);
  await call(VOICES, { method: "POST", body });
}

/** Passes on samples and word times as they arrive, and returns the finish reason. */
export async function speak(fields, onAudio, onTimestamps, signal) {
  const response = await call("v1/audio/speech", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, response_format: "pcm", stream_format: "sse", word_timestamps: true }),
    signal,
  });
  for await (const event of events(response.body)) {
    signal.throwIfAborted();
    if (event.type === "speech.audio.delta") onAudio(samplesOf(event.audio));
    if (event.type === "speech.audio.timestamps") onTimestamps(event.timestamps);
    if (event.type === "speech.audio.done") return event.finish_reason;
    if (event.error) throw new Error(event.error.message);
  }
  throw new Error("The connection was lost before the speech ended.");
}

export async function dataUrl(clip) {
  if (clip.size > MAX_CLIP_MEGABYTES * 1e6) {
    throw new FieldError("clip", `The clip is larger than ${MAX_CLIP_MEGABYTES} MB.`);
  }
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new FieldError("clip", "The clip could not be read. Choose it again."));
    reader.readAsDataURL(new Blob([clip])); // without its type, which may hold a comma
  });
}

async function call(path, options = {}) {
  const headers = { ...credentials, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    const wasSent = "authorization" in headers;
    throw new KeyError(wasSent ? "The server refused that key." : "This server needs a key.", wasSent);
  }
  if (!response.ok) throw toUserError(await errorMessage(response));
  return response;
}

async function errorMessage(response) {
  const body = await response.json().catch(() => null); // a proxy may answer in HTML
  const said = [body?.error?.message, body?.error, body?.detail];
  return said.find((text) => typeof text === "string") ?? `The server answered ${response.status}.`;
}

/** The JSON of each `data:` line, until the stream ends or breaks. EventSource cannot POST. */
async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

function samplesOf(base64) {
  return new Int16Array(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer);
}

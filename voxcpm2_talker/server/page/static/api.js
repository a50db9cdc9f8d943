// The server's routes. Every URL is relative, so that the page works under a root path.

import { KeyError, Refusal } from "./errors.js";

const VOICES = "v1/audio/voices";
const UNREACHABLE = "The server cannot be reached.";

let credentials = {};

export function useKey(key) {
  try {
    credentials = Object.fromEntries(new Headers({ Authorization: `Bearer ${key}` }));
  } catch {
    throw new KeyError("That key has a character that a browser cannot send.");
  }
}

export async function servedModel() {
  const { data } = await (await call("v1/models")).json();
  return data[0] ?? { id: "" };
}

export async function demoWords() {
  return (await (await call("page/demo-words.txt")).text()).trim().split(/\s+/);
}

export async function listVoices() {
  const { voices, uploaded_voices = [] } = await (await call(VOICES)).json();
  const saved = new Map(uploaded_voices.map((voice) => [voice.name.toLowerCase(), voice]));
  return voices.map((voice) => {
    const id = voice.id ?? voice;
    const { name = voice.name ?? id, is_owner = saved.has(id), is_shared = true } = saved.get(id) ?? {};
    return { id, name, isSaved: saved.has(id), isOwn: is_owner, isPrivate: !is_shared };
  });
}

export async function deleteVoice(id) {
  await call(`${VOICES}/${encodeURIComponent(id)}`, { method: "DELETE" });
}

export async function saveVoice(name, clip, transcript) {
  await upload({ name, consent: "page", audio_sample: clip, ref_text: transcript });
}

/**
 * Has the server make a clip from a recording, and saves nothing. `switches` may hold `denoise` and
 * `transcribe`. `onProgress` gets the share that has been sent, from 0 to 1.
 */
export function previewClip(recording, switches, onProgress, signal) {
  return upload({ audio_sample: recording, preview: true, ...switches }, onProgress, signal);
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
    if (event.type === "speech.audio.delta") onAudio(new Int16Array(bytesOf(event.audio).buffer));
    if (event.type === "speech.audio.timestamps") onTimestamps(event.timestamps);
    if (event.type === "speech.audio.done") return event.finish_reason;
    if (event.error) throw new Error(event.error.message);
  }
  throw new Error("The connection was lost before the speech ended.");
}

export function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
}

async function call(path, options = {}) {
  const headers = { ...credentials, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw await errorOf(response);
  return response;
}

/** Posts a form to the voices' route, and returns the reply. `fetch` reports no upload's progress. */
async function upload(fields, onProgress, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.set(name, value);
  const request = new XMLHttpRequest();
  request.open("POST", VOICES);
  for (const header of Object.entries(credentials)) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded / total);
  signal?.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  signal?.throwIfAborted();
  const { status, response } = request;
  if (!status) throw new Error(`${UNREACHABLE} If it runs, the file may have changed or be too large.`);
  const json = async () => JSON.parse(response);
  if (status === 200) return json();
  throw await errorOf({ status, json, headers: { get: (name) => request.getResponseHeader(name) } });
}

async function errorOf(response) {
  if (response.status === 401) {
    const wasSent = "authorization" in credentials;
    return new KeyError(wasSent ? "The server refused that key." : "This server needs a key.", wasSent);
  }
  const body = await response.json().catch(() => null); // a proxy may answer in HTML
  const said = [body?.error?.message, body?.error, body?.detail];
  return new Refusal(response, said.find((text) => typeof text === "string"));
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

// Sends one speech request at a time, plays its audio, and shows its figures.

import * as api from "./api.js";
import { $, pauseAudio, setAudio, setStatus } from "./dom.js";
import { Player } from "./player.js";
import { SpeechAudio } from "./speech-audio.js";
import { refreshVoices, voiceFields } from "./voice.js";
import { drawWaveform } from "./waveform.js";
import { Words } from "./words.js";

const FRAME_MILLISECONDS = 80; // drawing takes time from a server on the same machine

let audio = new SpeechAudio();
let words = new Words();
let active = null; // the player and the request's controller, while speech is made or played

export async function speak() {
  stop();
  pauseAudio();
  // Before any await: a browser lets sound begin only from a click or a key.
  const own = (active = { player: new Player(), request: new AbortController() });
  $("stop").disabled = false;
  setStatus("Waiting for the server…");
  try {
    const reason = await stream(own);
    await own.player.drain();
    if (active === own) end(summary(reason, own.player.stalls));
  } catch (error) {
    if (active !== own) return; // it was stopped
    end("");
    if (error.field === "voice") await refreshVoices();
    throw error;
  }
}

export function stop() {
  if (active) end("Stopped.");
}

async function stream({ player, request: { signal } }) {
  const instructions = $("style").value.trim() || undefined;
  const fields = { input: $("text").value, instructions, ...(await voiceFields()) };
  signal.throwIfAborted();
  const incoming = { audio: new SpeechAudio(), words: new Words(fields.input), player };
  const addTimes = (timestamps) => incoming.words.add(timestamps);
  const reason = await api.speak(fields, (chunk) => addChunk(chunk, incoming), addTimes, signal);
  offerDownload("speech.wav");
  return reason;
}

/** Shows the new speech. Runs at its first audio, so that a refused request leaves the last result. */
function begin(incoming) {
  ({ audio, words } = incoming);
  setStatus("Speaking…");
  $("result").hidden = true;
  setAudio($("replay"), null);
  animate(active);
}

function addChunk(chunk, incoming) {
  if (!chunk.length) return;
  if (audio !== incoming.audio) begin(incoming);
  audio.add(chunk);
  incoming.player.add(chunk);
  showFigures();
}

function end(status) {
  active.request.abort();
  active.player.close();
  active = null;
  if ($("result").hidden) offerDownload("speech-unfinished.wav");
  if (document.activeElement === $("stop")) $("speak").focus();
  $("stop").disabled = true;
  setStatus(status);
  draw();
}

function offerDownload(name) {
  if (!audio.seconds) return;
  setAudio($("replay"), audio.wav());
  Object.assign($("download"), { href: $("replay").src, download: name });
  $("result").hidden = false;
}

function summary(reason, stalls) {
  const ending = reason === "length" ? "The speech reached a limit, and may be cut short." : "Done.";
  if (!stalls) return ending;
  return `${ending} Playback waited for the server ${stalls === 1 ? "once" : `${stalls} times`}.`;
}

function showFigures() {
  const show = (id, text) => ($(id).textContent = audio.seconds ? text : "–");
  show("first-audio", `${Math.round(1000 * audio.firstAudioSeconds)} ms`);
  show("rtf", audio.realTimeFactor?.toFixed(2));
  show("length", `${audio.seconds.toFixed(1)} s`);
}

function animate(own) {
  if (active !== own) return;
  draw();
  setTimeout(animate, FRAME_MILLISECONDS, own);
}

function draw() {
  const { paused, currentTime } = $("replay");
  const replayed = paused ? audio.seconds : currentTime;
  drawWaveform($("waveform"), audio, active ? active.player.playedSeconds : replayed);
  words.show(active ? active.player.playedSeconds : paused ? null : currentTime);
}

/** `timeupdate` comes only four times a second, which is slower than words. */
function followReplay() {
  draw();
  if (!$("replay").paused) setTimeout(followReplay, FRAME_MILLISECONDS);
}

$("replay").addEventListener("timeupdate", draw);
$("replay").addEventListener("play", followReplay);
new ResizeObserver(draw).observe($("waveform"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

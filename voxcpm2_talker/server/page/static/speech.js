// One take at a time: asks for it, plays it, and shows its figures.

import * as api from "./api.js";
import { $, pauseAudio, setAudio, setStatus } from "./dom.js";
import { Player } from "./player.js";
import { Take } from "./take.js";
import { refreshVoices, voiceFields } from "./voice.js";
import { drawWaveform } from "./waveform.js";
import { Words } from "./words.js";

const FRAME_MILLISECONDS = 80; // drawing takes time from a server on the same machine

let take = new Take();
let words = new Words();
let live = null; // the player and the request's controller, while a take is made or played

export async function speak() {
  stop();
  pauseAudio();
  // Before any await: a browser lets sound begin only from a click or a key.
  const own = (live = { player: new Player(), request: new AbortController() });
  $("stop").disabled = false;
  setStatus("Waiting for the server…");
  try {
    const reason = await stream(own);
    await own.player.drain();
    if (live === own) end(summary(reason, own.player.stalls));
  } catch (error) {
    if (live !== own) return; // it was stopped
    end("");
    if (error.field === "voice") await refreshVoices();
    throw error;
  }
}

export function stop() {
  if (live) end("Stopped.");
}

async function stream({ player, request: { signal } }) {
  const instructions = $("style").value.trim() || undefined;
  const fields = { input: $("text").value, instructions, ...(await voiceFields()) };
  signal.throwIfAborted();
  const coming = { take: new Take(), words: new Words(fields.input), player };
  const time = (timestamps) => coming.words.add(timestamps);
  const reason = await api.speak(fields, (chunk) => hear(chunk, coming), time, signal);
  offer("speech.wav");
  return reason;
}

/** Only at its first sound, so that a request that is refused leaves the last result. */
function begin(coming) {
  ({ take, words } = coming);
  setStatus("Speaking…");
  $("result").hidden = true;
  setAudio($("replay"), null);
  animate(live);
}

function hear(chunk, coming) {
  if (!chunk.length) return;
  if (take !== coming.take) begin(coming);
  take.add(chunk);
  coming.player.add(chunk);
  showFigures();
}

function end(status) {
  live.request.abort();
  live.player.close();
  live = null;
  if ($("result").hidden) offer("speech-unfinished.wav");
  if (document.activeElement === $("stop")) $("speak").focus();
  $("stop").disabled = true;
  setStatus(status);
  draw();
}

function offer(name) {
  if (!take.seconds) return;
  setAudio($("replay"), take.wav());
  Object.assign($("download"), { href: $("replay").src, download: name });
  $("result").hidden = false;
}

function summary(reason, stalls) {
  const ending = reason === "length" ? "The take reached a limit, and may be cut short." : "Done.";
  if (!stalls) return ending;
  return `${ending} Playback waited for the server ${stalls === 1 ? "once" : `${stalls} times`}.`;
}

function showFigures() {
  const show = (id, text) => ($(id).textContent = take.seconds ? text : "–");
  show("first-audio", `${Math.round(1000 * take.firstAudioSeconds)} ms`);
  show("rtf", take.realTimeFactor?.toFixed(2));
  show("length", `${take.seconds.toFixed(1)} s`);
}

function animate(own) {
  if (live !== own) return;
  draw();
  setTimeout(animate, FRAME_MILLISECONDS, own);
}

function draw() {
  const { paused, currentTime } = $("replay");
  const replayed = paused ? take.seconds : currentTime;
  drawWaveform($("waveform"), take, live ? live.player.playedSeconds : replayed);
  words.show(live ? live.player.playedSeconds : paused ? null : currentTime);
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

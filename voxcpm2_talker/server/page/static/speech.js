// Sends one speech request at a time, plays its audio, and shows its figures.

import * as api from "./api.js";
import { clipFields, isCloning } from "./cloning.js";
import { demoPace, demoRemark } from "./demo.js";
import { $, pauseAudio, setAudio, setStatus } from "./dom.js";
import { checkText } from "./errors.js";
import { Player } from "./player.js";
import { SpeechAudio } from "./speech-audio.js";
import { checkVoice, voiceFields } from "./voices.js";
import { drawWaveform } from "./waveform.js";
import { Words } from "./words.js";

const FRAME_MILLISECONDS = 80; // drawing takes time from a server on the same machine
const HANG_UP_MILLISECONDS = 4000; // in which a server learns that a request was given up
const RETRY_MILLISECONDS = 200;

let audio = new SpeechAudio();
let words = new Words("", audio);
let active = null; // the text, player and request's controller, while speech is made or played
let hungUpAt = -Infinity; // when a request that the server was still answering was last given up

export async function speak() {
  stop();
  pauseAudio();
  // Before any await: a browser lets sound begin only from a click or a key.
  const own = (active = { player: new Player(), request: new AbortController(), text: $("text").value });
  $("stop").disabled = false;
  setStatus("Waiting for the server…");
  try {
    const reason = await stream(own);
    await own.player.drain();
    if (active === own) end(summary(reason, own));
  } catch (error) {
    if (active !== own) return; // it was stopped
    end(error.name === "AbortError" ? "Stopped." : "");
    if (error.status === 400 && !isCloning()) await checkVoice();
    throw error;
  }
}

export function stop() {
  if (active?.isOpen) hungUpAt = performance.now();
  if (active) end("Stopped.");
}

async function stream(own) {
  checkText(own.text);
  const instructions = $("style").value.trim() || undefined;
  const fields = { input: own.text, instructions, ...(await (isCloning() ? clipFields() : voiceFields())) };
  for (;;) {
    try {
      return await receive(fields, own);
    } catch (error) {
      // The speech that this one replaces counts against a limit until the server sees it end.
      const mayBeOurs = error.status === 429 && error.retrySeconds <= 1;
      if (!mayBeOurs || performance.now() > hungUpAt + HANG_UP_MILLISECONDS) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

async function receive(fields, own) {
  const { signal } = own.request;
  signal.throwIfAborted();
  const incoming = { audio: new SpeechAudio(), player: own.player };
  incoming.words = new Words(own.text, incoming.audio, demoPace());
  const onAudio = (chunk) => addChunk(chunk, incoming);
  const onTimes = (timestamps) => incoming.words.add(timestamps);
  own.isOpen = true;
  const reason = await api.speak(fields, onAudio, onTimes, signal).finally(() => (own.isOpen = false));
  offerDownload("speech.wav");
  return reason;
}

/** Shows the new speech. Runs at its first audio, so that a refused request leaves the last result. */
function begin(incoming) {
  ({ audio, words } = incoming);
  active.audio = audio;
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

function summary(reason, { text, player: { stalls } }) {
  const ending = reason === "length" ? "The speech reached a limit, and may be cut short." : "Done.";
  const waits = stalls && `Playback waited for the server ${stalls === 1 ? "once" : `${stalls} times`}.`;
  return [ending, waits, demoRemark(text)].filter(Boolean).join(" ");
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
  const isCurrent = active?.audio === audio; // until its first audio, the last speech is shown
  const replayed = paused ? audio.seconds : currentTime;
  drawWaveform($("waveform"), audio, isCurrent ? active.player.playedSeconds : replayed);
  if (isCurrent) words.follow(active.player.playedSeconds);
  else words.show(paused ? null : currentTime);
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

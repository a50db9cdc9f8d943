// The tabs Record and Upload: each has a clip of its own, to speak with and to save.

import * as api from "./api.js";
import { Clip } from "./clip.js";
import { $, clockTime, handler, pauseAudio, setAudio, setStatus, setText, whileBusy } from "./dom.js";
import { FieldError, checkName } from "./errors.js";
import { record } from "./microphone.js";
import { named, showVoices } from "./voices.js";

// Scripts that put no space between sentences, and their full-width punctuation.
const ENDS_UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\u3000-\u303f\uff00-\uffef]$/u;
const NO_CLIP = { record: "Record a clip first.", upload: "Choose a clip first." };

const sources = $("speech-form").elements.source;
const tabs = { pick: emptyTab(), record: emptyTab(), upload: emptyTab() };
let recorder = null;
let previewed = null;

function emptyTab() {
  return { clip: null, transcript: "", name: "" };
}

function openTab() {
  return tabs[sources.value];
}

export function isCloning() {
  return sources.value !== "pick";
}

/** The fields of a speech request that clones the open tab's clip. */
export async function clipFields() {
  const tab = openTab();
  const { url } = await preparedClip();
  // The model reads the transcript and the text with nothing between them.
  const transcript = tab.transcript.trim();
  const spaced = ENDS_UNSPACED.test(transcript) ? transcript : `${transcript} `;
  return { ref_audio: url, ref_text: transcript ? spaced : undefined };
}

async function preparedClip() {
  const source = sources.value;
  recorder?.stop();
  await recorder?.file; // `toggleRecording` has waited longer, and so has set the clip by now
  if (!tabs[source].clip) throw new FieldError("clip", NO_CLIP[source]);
  return tabs[source].clip.prepare($("denoise").checked);
}

/** Shows the open tab, and has its clip prepared if that is still to do. */
async function update() {
  if (sources.value !== "record") recorder?.stop();
  for (const part of document.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(sources.value);
  }
  showFields();
  showClip();
  await openTab().clip?.prepare($("denoise").checked);
}

function showFields() {
  for (const field of ["transcript", "name"]) $(field).value = openTab()[field];
}

function keepFields() {
  for (const field of ["transcript", "name"]) openTab()[field] = $(field).value;
}

function showClip() {
  const { sent = null, prepared = null } = openTab().clip ?? {};
  const isWaiting = sent !== null;
  if (!isWaiting && document.activeElement === $("cancel")) $("denoise").focus();
  $("preparing").hidden = !isWaiting;
  if (sent < 1) $("progress").value = sent ?? 0;
  else $("progress").removeAttribute("value"); // the server does not say how far it is
  const stage = sent < 1 ? "Sending the recording…" : "Finding the speech…";
  setText($("clip-note"), isWaiting ? stage : (prepared?.note ?? ""));
  $("clip-fields").hidden = !openTab().clip;
  $("transcript").readOnly = isWaiting; // which words the clip holds is not yet known
  $("preview").hidden = !prepared;
  if (prepared === previewed) return;
  previewed = prepared;
  setAudio($("preview"), prepared?.wav);
  $("remarks").replaceChildren(...(prepared?.remarks ?? []).map(remarkItem));
}

function remarkItem(textContent) {
  return Object.assign(document.createElement("li"), { className: "remark", textContent });
}

/** Gives a tab a recording or none. The transcript was of the last one, but the name may still fit. */
function setRecording(tab, file) {
  tab.clip?.cancel();
  tab.clip = file ? new Clip(file, showClip) : null;
  tab.transcript = "";
}

async function toggleRecording() {
  if (recorder) return recorder.stop();
  pauseAudio();
  const started = await record();
  // The browser may have asked for leave meanwhile, for as long as the user took.
  if (recorder || sources.value !== "record") return started.stop();
  recorder = started;
  showRecorder("Stop recording", "Recording…");
  const began = performance.now();
  const timer = setInterval(() => setText($("record-time"), clockTime((performance.now() - began) / 1000)), 250);
  setRecording(tabs.record, await recorder.file);
  clearInterval(timer);
  recorder = null;
  showRecorder("Record again", "Recorded.");
  await update();
}

function showRecorder(action, note) {
  $("record").textContent = action;
  $("record").classList.toggle("live", Boolean(recorder));
  $("record-note").textContent = note;
  $("record-time").textContent = "";
}

function loadFile() {
  setRecording(tabs.upload, $("file").files[0]);
  return update();
}

/** Takes over what the browser has put back into the form. */
function restore() {
  if (!tabs.upload.clip) setRecording(tabs.upload, $("file").files[0]);
  if (openTab().clip) keepFields();
  return update();
}

/** Sends only the clip, so that a long recording need not travel again. */
async function transcribe() {
  const tab = openTab();
  const { wav } = await preparedClip();
  const { clip } = tab;
  setStatus("Transcribing… The first time, the server may have to download its model.");
  const { ref_text } = await api.previewClip(wav, { transcribe: true }).finally(() => setStatus(""));
  if (tab.clip !== clip) return;
  if (!ref_text) throw new FieldError("clip", "No words were recognized. Type the transcript, or leave it out.");
  tab.transcript = ref_text;
  showFields();
  setStatus("Transcribed. Correct any word that is wrong.");
}

async function save() {
  const tab = openTab();
  const name = tab.name.trim();
  checkName(name);
  setStatus("Saving…");
  const isSaved = await saveAs(name, tab).finally(() => setStatus(""));
  if (!isSaved) return;
  tab.name = "";
  if (tab === openTab()) {
    const hadFocus = $("clip-fields").contains(document.activeElement);
    sources.value = "pick";
    await update();
    if (hadFocus) $("voice").focus();
  }
  setStatus(`Saved the voice “${name}”.`);
}

/** Returns false if the user would rather keep the voice that has this name. */
async function saveAs(name, tab) {
  const { wav } = await preparedClip();
  await showVoices(); // someone else may have taken the name since the page was opened
  const taken = named(name);
  const where = taken?.isSaved && !taken.isOwn ? "for yourself alone" : "on the server";
  if (taken && !confirm(`Replace the voice “${name}” ${where}?`)) return false;
  await api.saveVoice(name, wav, tab.transcript.trim()).catch((error) => {
    error.field ??= "name";
    throw error;
  });
  await showVoices(name);
  return true;
}

for (const control of [...sources, $("denoise")]) control.addEventListener("change", handler(update));
$("clip-fields").addEventListener("input", keepFields);
$("record").addEventListener("click", handler(toggleRecording));
$("file").addEventListener("change", handler(loadFile));
$("cancel").addEventListener("click", () => openTab().clip.cancel());
$("transcribe").addEventListener("click", handler(() => whileBusy($("transcribe"), "Transcribing…", transcribe)));
$("save-form").addEventListener("submit", handler(() => whileBusy($("save"), "Saving…", save)));
// After a reload or Back, a browser restores the form without an event, and later than this script.
addEventListener("pageshow", () => setTimeout(() => (isCloning() ? handler(restore)() : restore())));

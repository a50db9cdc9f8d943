// The choice of a voice: one of the server's, a recording or a file.

import * as api from "./api.js";
import { FieldError, checkName } from "./errors.js";
import { $, handler, pauseAudio, setAudio, setStatus } from "./dom.js";
import { MAX_SECONDS, record } from "./microphone.js";

// Scripts that put no space between sentences, and their full-width punctuation.
const ENDS_UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\u3000-\u303f\uff00-\uffef]$/u;
const NO_CLIP = { record: "Record a clip first.", upload: "Choose a clip first." };

const sources = $("speech-form").elements.source;
const clips = { record: null, upload: null };
let recording = null;
let listed = null;
let described = null; // the clip that the transcript and the name were typed for

export async function showVoices(wanted) {
  const voices = await api.listVoices();
  const before = $("voice").value; // after the wait, in which the user may have chosen
  const listing = JSON.stringify(voices);
  if (listing !== listed) $("voice").replaceChildren(...groupsOf(voices)); // or an open list closes
  listed = listing;
  const chosen = optionFor(wanted ?? before) ?? optionFor("default");
  if (chosen) chosen.selected = true;
  offerDeleting();
}

/** For a list that may be stale. If this fails too, the error that led here is the one to show. */
export async function refreshVoices() {
  await showVoices().catch((error) => console.warn(error));
}

function groupsOf(voices) {
  const optionsOf = (some) => some.map(({ id, name }) => new Option(name, id));
  const saved = Object.assign(document.createElement("optgroup"), { label: "Saved voices" });
  saved.append(...optionsOf(voices.filter(({ isSaved }) => isSaved)));
  const others = optionsOf(voices.filter(({ isSaved }) => !isSaved));
  return saved.children.length ? [saved, ...others] : others;
}

function offerDeleting() {
  $("delete").hidden = !$("voice").selectedOptions[0]?.closest("optgroup");
}

async function deleteChosen() {
  const [{ value, text }] = $("voice").selectedOptions;
  if (!confirm(`Delete the voice “${text}” for everyone?`)) return;
  await api.deleteVoice(value).finally(refreshVoices);
  $("voice").focus();
  setStatus(`Deleted the voice “${text}”.`);
}

/** The fields of a speech request that say whose voice it is. */
export async function voiceFields() {
  if (sources.value === "pick") return { voice: $("voice").value || undefined };
  const clip = await chosenClip();
  return { ref_audio: await api.dataUrl(clip), ref_text: transcriptBeforeText() };
}

/** The model reads the transcript and the text with nothing between them. */
function transcriptBeforeText() {
  const transcript = $("transcript").value.trim();
  if (!transcript) return undefined;
  return ENDS_UNSPACED.test(transcript) ? transcript : `${transcript} `;
}

async function chosenClip() {
  recording?.stop();
  const clip = (await recording?.clip) ?? clips[sources.value];
  if (!clip) throw new FieldError("clip", NO_CLIP[sources.value]);
  return clip;
}

function optionFor(name) {
  return [...$("voice").options].find(({ value }) => value.toLowerCase() === name.toLowerCase());
}

function showSource() {
  if (sources.value !== "record") recording?.stop();
  for (const part of document.querySelectorAll("[data-for]")) {
    part.hidden = part.dataset.for !== sources.value;
  }
  described = clips[sources.value] ?? described;
  $("clip-fields").hidden = !clips[sources.value];
  setAudio($("preview"), clips[sources.value]);
}

async function toggleRecording() {
  if (recording) return recording.stop();
  pauseAudio();
  const started = await record();
  // The browser may have asked for leave meanwhile, for as long as the user took.
  if (recording || sources.value !== "record") return started.stop();
  recording = started;
  clearClipFields();
  showRecorder("Stop recording", `Recording, for up to ${MAX_SECONDS} seconds…`);
  clips.record = await recording.clip;
  recording = null;
  showRecorder("Record again", "Recorded.");
  showSource();
}

function showRecorder(action, note) {
  $("record").textContent = action;
  $("record").classList.toggle("live", Boolean(recording));
  $("record-note").textContent = note;
}

function clearClipFields() {
  $("transcript").value = $("name").value = "";
}

/** Each source has a clip of its own, and a transcript belongs to one clip. */
function changeSource() {
  if (clips[sources.value] && clips[sources.value] !== described) clearClipFields();
  showSource();
}

function loadFile() {
  clips.upload = $("file").files[0];
  showSource();
}

async function saveOnce() {
  $("save").disabled = true;
  await save().finally(() => ($("save").disabled = false));
}

async function save() {
  const [name, clip] = [$("name").value.trim(), await chosenClip()];
  checkName(name);
  await showVoices(); // someone else may have taken the name since the page was opened
  if (optionFor(name) && !confirm(`Replace the voice “${name}” for everyone?`)) return;
  await api.saveVoice(name, clip, $("transcript").value.trim());
  await showVoices(name);
  sources.value = "pick";
  showSource();
  $("voice").focus();
  setStatus(`Saved the voice “${name}”.`);
}

for (const radio of sources) radio.addEventListener("change", handler(changeSource));
$("record").addEventListener("click", handler(toggleRecording));
$("file").addEventListener("change", handler(loadFile));
$("file").addEventListener("change", clearClipFields);
$("save-form").addEventListener("submit", handler(saveOnce));
$("delete").addEventListener("click", handler(deleteChosen));
$("voice").addEventListener("change", offerDeleting);
// After a reload or Back, a browser restores the form without an event, and later than this script.
addEventListener("pageshow", () => setTimeout(loadFile));

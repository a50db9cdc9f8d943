// The list of the server's voices, and the one that the user has picked.

import * as api from "./api.js";
import { $, handler, setStatus, setText } from "./dom.js";
import { FieldError } from "./errors.js";

const DEFAULT = { id: "default", name: "default", isSaved: false };

let voices = [DEFAULT];
let picked = history.state?.voice ?? DEFAULT; // the history keeps it through Back and a reload
let shown = null;

/** Fetches the list, and picks the voice with this name if one is given. */
export async function showVoices(name) {
  voices = await api.listVoices();
  pick(named(name ?? "") ?? picked);
}

/** For a list that may be stale. If this fails too, the error that led here is the one to show. */
export async function refreshVoices() {
  await showVoices().catch((error) => console.warn(error));
}

export function named(name) {
  return voices.find(({ id }) => id.toLowerCase() === name.toLowerCase());
}

/** Throws if the picked voice has left the server. */
export async function checkVoice() {
  await showVoices();
  if (isGone()) throw new FieldError("voice", goneMessage());
}

export async function voiceFields() {
  // The server would not refuse a deleted voice whose name a shared or built-in one has too.
  if (picked.isSaved || isGone()) await checkVoice();
  return { voice: picked.id };
}

function isGone() {
  const listed = named(picked.id);
  if (!listed) return picked.id !== DEFAULT.id;
  return (picked.isSaved && !listed.isSaved) || (picked.isPrivate && !listed.isPrivate);
}

function goneMessage() {
  return `The server no longer has the voice “${picked.name}”. Pick another.`;
}

/** A voice that is gone stays picked, so that no other speaks until the user chooses one. */
function pick(voice) {
  picked = voice;
  if (!isGone()) picked = named(voice.id) ?? voice;
  history.replaceState({ voice: picked }, "");
  const gone = isGone() ? [{ id: "", name: `${picked.name} (deleted)` }] : [];
  const listing = JSON.stringify([gone, voices]);
  if (listing !== shown) $("voice").replaceChildren(...optionsOf(gone), ...groups()); // or an open list closes
  shown = listing;
  const value = isGone() ? "" : picked.id;
  if ($("voice").value !== value) $("voice").value = value;
  $("delete").hidden = isGone() || !picked.isOwn;
  setText($("voice-error"), isGone() && $("voice").offsetParent ? goneMessage() : "");
}

function groups() {
  const saved = Object.assign(document.createElement("optgroup"), { label: "Saved voices" });
  saved.append(...optionsOf(voices.filter(({ isSaved }) => isSaved)));
  const others = optionsOf(voices.filter(({ isSaved }) => !isSaved));
  return saved.children.length ? [saved, ...others] : others;
}

function optionsOf(some) {
  return some.map(({ id, name }) => new Option(name, id));
}

async function deletePicked() {
  const { id, name } = picked;
  if (!confirm(`Delete the voice “${name}” from the server?`)) return;
  await api.deleteVoice(id).catch((error) => {
    if (error.status !== 404) throw error; // someone else was quicker
  });
  pick(DEFAULT);
  $("voice").focus();
  await showVoices();
  setStatus(`Deleted the voice “${name}”.`);
}

$("delete").addEventListener("click", handler(deletePicked));
$("voice").addEventListener("change", () => pick(named($("voice").value) ?? picked));

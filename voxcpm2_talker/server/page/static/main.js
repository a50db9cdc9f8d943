// Connects to the server, and the controls to what they do.

import * as api from "./api.js";
import { checkDemoWords, noteIfDemo } from "./demo.js";
import { $, handler } from "./dom.js";
import { speak, stop } from "./speech.js";
import { refreshVoices, showVoices } from "./voices.js";

async function connect() {
  await showVoices();
  const model = await api.servedModel();
  await noteIfDemo(model);
  $("model").textContent = model.id;
}

/** The key is kept in memory alone, so a reload forgets it. */
async function useKey() {
  api.useKey($("key").value.trim());
  await connect();
  $("key-form").reset();
  $("key-form").hidden = true;
  $("text").focus();
}

function onKeyDown({ key, ctrlKey, metaKey, isComposing, target }) {
  if (isComposing) return;
  if (key === "Escape") stop();
  if (key === "Enter" && (ctrlKey || metaKey) && target === $("text")) $("speak").click();
}

function fitText() {
  $("text").style.height = "auto";
  $("text").style.height = `${$("text").scrollHeight + 2 * $("text").clientTop}px`;
}

/** Someone else may have saved or deleted a voice, or the first listing may have failed. */
function catchUp() {
  if (!$("key-form").hidden) return;
  if ($("model").textContent) refreshVoices();
  else handler(connect)();
}

$("text").addEventListener("input", fitText);
for (const event of ["pageshow", "resize"]) addEventListener(event, () => setTimeout(fitText));
$("text").addEventListener("input", checkDemoWords);
addEventListener("pageshow", () => setTimeout(checkDemoWords));
$("voice").addEventListener("focus", catchUp);
addEventListener("focus", catchUp);
$("key-form").addEventListener("submit", handler(useKey));
$("speech-form").addEventListener("submit", handler(speak));
$("stop").addEventListener("click", stop);
// The speech would be heard over these, or be recorded.
$("record").addEventListener("click", stop);
for (const audio of document.querySelectorAll("audio")) audio.addEventListener("play", stop);
document.addEventListener("keydown", onKeyDown);
handler(connect)();

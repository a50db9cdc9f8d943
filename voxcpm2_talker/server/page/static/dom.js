// What the page's parts share. Whatever the server or the user wrote is only ever set as text.

import { KeyError } from "./errors.js";

export const $ = (id) => document.getElementById(id);

export function setStatus(text) {
  setText($("status"), text);
}

/** Leaves an unchanged text alone, which a screen reader would otherwise announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Returns seconds as a player shows them, such as 1:05. */
export function clockTime(seconds) {
  const whole = Math.floor(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

/** An event's handler that shows what goes wrong in `action`, and asks for a key if that is it. */
export function handler(action) {
  return async (event) => {
    event?.preventDefault();
    for (const alert of document.querySelectorAll("[role=alert]")) alert.textContent = "";
    try {
      await action();
    } catch (error) {
      if (error instanceof KeyError) askForKey(error);
      else if (error.name !== "AbortError") showError(error); // the user has cancelled
    }
  };
}

function showError({ message, field }) {
  const beside = $(`${field}-error`);
  const alert = beside && !beside.closest("[hidden]") ? beside : $("error");
  alert.textContent = message;
  alert.scrollIntoView({ block: "nearest" });
}

/** Runs one `action` at a time, and has its button say so. A disabled one would lose the focus. */
export async function whileBusy(button, label, action) {
  if (button.ariaDisabled) return;
  const before = button.textContent;
  Object.assign(button, { ariaDisabled: "true", textContent: label });
  try {
    await action();
  } finally {
    Object.assign(button, { ariaDisabled: null, textContent: before });
  }
}

/** Being asked for a key is no fault of the user's, but a wrong one is. */
function askForKey({ message, isWrong }) {
  $("key-form").hidden = false;
  $("key-note").textContent = isWrong ? "" : message;
  $("key-error").textContent = isWrong ? message : "";
  $("key").focus();
  $("key").select();
}

/** Gives an <audio> element a blob or nothing, and frees the one that it had. */
export function setAudio(element, blob) {
  URL.revokeObjectURL(element.src);
  if (blob) element.src = URL.createObjectURL(blob);
  else element.removeAttribute("src");
  element.load();
}

export function pauseAudio() {
  for (const element of document.querySelectorAll("audio")) element.pause();
}

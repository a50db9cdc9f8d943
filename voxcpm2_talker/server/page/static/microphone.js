// Records from the microphone, in whichever format the browser writes. The server reads them all.

export const MAX_SECONDS = 58 * 60; // the server takes an hour, and a timer can be late

// What a call needs would change the voice that is to be cloned.
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const REFUSALS = {
  NotAllowedError: "The microphone was refused. Allow it for this site, or upload a clip.",
  NotFoundError: "No microphone was found. Upload a clip instead.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
};

/** Starts recording. `file` resolves after `stop()`, or at the limit. */
export async function record() {
  const stream = await openMicrophone();
  const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128000 });
  const stop = () => recorder.stop();
  const timer = setTimeout(stop, 1000 * MAX_SECONDS);
  const file = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => {
      clearTimeout(timer);
      for (const track of stream.getTracks()) track.stop();
      resolve(new File([data], "recording", { type: data.type }));
    };
  });
  recorder.start();
  return { file, stop };
}

async function openMicrophone() {
  if (!isSecureContext) {
    throw new Error("A browser records only over HTTPS or on localhost. Upload a clip instead.");
  }
  return navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED }).catch((error) => {
    throw new Error(REFUSALS[error.name] ?? `The microphone failed: ${error.message}`);
  });
}

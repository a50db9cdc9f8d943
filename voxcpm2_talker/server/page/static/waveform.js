// Draws the audio as bars, with the part that has been played in full colour.

const PITCH = 4; // CSS pixels from one bar to the next
const MIN_SECONDS = 4; // so that the first chunks do not fill the width

export function drawWaveform(canvas, { peaks, seconds }, playedSeconds) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = getComputedStyle(canvas).color;

  const barSeconds = (Math.max(seconds, MIN_SECONDS) * PITCH) / width;
  const peakAt = (bar) => Math.floor((bar * barSeconds * peaks.length) / seconds);
  for (let bar = 0; bar * PITCH < width; bar++) {
    const own = peaks.slice(peakAt(bar), Math.max(peakAt(bar + 1), peakAt(bar) + 1));
    const size = Math.max(2, height * Math.sqrt(Math.max(0, ...own)));
    pen.globalAlpha = bar * barSeconds < playedSeconds ? 1 : 0.3;
    pen.fillRect(bar * PITCH, (height - size) / 2, PITCH / 2, size);
  }
}

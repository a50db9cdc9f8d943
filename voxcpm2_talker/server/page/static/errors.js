// Rewrites the server's errors, which name API fields and quote its decoder, for the page's user.

const USER_MESSAGES = [
  [/cannot be decoded|no audio/, "That file is not audio that can be read. Try wav, mp3, m4a or flac."],
  [/is silent/, "That clip is silent, so it has no voice to clone."],
  [/takes (\d+) to (\d+) seconds, not ([\d.]+)/, "A saved voice needs $1 to $2 seconds, and this clip has $3."],
  [/body is larger|larger than this route/, "That clip is too large. Choose a shorter one."],
  [/is reserved/, "That name is reserved. Choose another."],
  [/control characters/, "A name cannot hold a tab or another control character."],
  [/^unknown voice (.*?); known/, "The server no longer has the voice $1. Pick another."],
  [/text is empty|nothing to speak/, "Type some words to speak."],
  [/requests in flight/, "The server is busy. Try again in a moment."],
];
const MAX_NAME_CHARACTERS = 200;

/** An error to show beside the field with this id. */
export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/** Returns the server's error in plain words, tied to the field that it is about. */
export function toUserError(message) {
  const [pattern, plain] = USER_MESSAGES.find(([known]) => known.test(message)) ?? [];
  const text = pattern
    ? plain.replace(/\$(\d)/g, (_, group) => message.match(pattern)[group])
    : message.replace(/\b(ref_audio|audio_sample)\b/, "The clip");
  if (/^unknown voice/.test(message)) return new FieldError("voice", text);
  if (/ref_audio|audio_sample|a saved voice takes|body is larger/.test(message)) {
    return new FieldError("clip", text);
  }
  return /^(the )?name\b/.test(message) ? new FieldError("name", text) : new Error(text);
}

export function checkName(name) {
  const refuse = (why) => {
    throw new FieldError("name", why);
  };
  if (/^\.{0,2}$/.test(name)) refuse("Type a name for the voice.");
  if (/[/\\]/.test(name)) refuse("A name cannot hold a slash.");
  if ([...name].length > MAX_NAME_CHARACTERS) refuse(`A name may have ${MAX_NAME_CHARACTERS} characters.`);
  if (name.toLowerCase() === "default") refuse("That name is reserved. Choose another.");
}

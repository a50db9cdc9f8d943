// Blanks out the parts of a text that are not spoken. Every character keeps its position.

const TAGS = /<\/?[a-z][\w:-]*(?:\s[^<>]*)?\/?>/gi;
const LEADING_BRACKET = /^\s*\((?:[^()]|\([^()]*\))*\)/;
const ASIDE = /^\P{L}*$|\p{STerm}\)$/u; // a bracket without letters, or with a whole sentence

const blanked = (text, pattern) => text.replace(pattern, (part) => " ".repeat(part.length));

/** Returns the text without its tags and its style. Without `hasStyle`, that is guessed. */
export function spokenPart(text, hasStyle = seemsToHaveStyle(text)) {
  const untagged = blanked(text, TAGS);
  return hasStyle ? blanked(untagged, LEADING_BRACKET) : untagged;
}

function seemsToHaveStyle(text) {
  const [bracket] = text.match(LEADING_BRACKET) ?? [];
  return Boolean(bracket) && !ASIDE.test(bracket);
}

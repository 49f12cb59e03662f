// What a chat page shows. Nothing here changes it. `css` is the `chat` section of the selectors.

const SIGNS = ["login", "challenge", "rate_limit", "confirmation", "failure", "lost"];

const all = (root, selector) => (root ? [...root.querySelectorAll(selector)] : []);
const shown = (root, selector) => all(root, selector).filter((one) => one.checkVisibility());
const within = (turn, selector) => turn.querySelector(selector) ?? (turn.matches(selector) && turn);
const outermost = (root, selector) =>
  all(root, selector).filter((one) => !one.parentElement.closest(selector));
const formOf = (css) => shown(document, css.composer)[0]?.closest(css.form);

function isSelector(selector) {
  try {
    document.createDocumentFragment().querySelector(selector);
    return true;
  } catch {
    return false;
  }
}

function snapshot({ css, maxTurns, maxChars, written }) {
  const malformed = Object.keys(css).find((name) => !isSelector(css[name]));
  if (malformed) return { url: location.href, malformed };

  const elements = outermost(document, css.turn);
  const composer = shown(document, css.composer)[0];
  // What a model or a user wrote is never a sign, and neither is anything in an earlier turn.
  const isCurrent = (sign) =>
    !sign.closest(`${css.reply_text}, ${css.user_text}`) &&
    !elements.slice(0, -1).some((turn) => turn.contains(sign));
  const signs = SIGNS.filter((name) => shown(document, css[name]).some(isCurrent));
  // A conversation can have this title too, but then it has a composer.
  if (!composer && document.title.startsWith("Just a moment")) signs.push("challenge");

  const known = elements.filter((turn) => roleOf(css, turn));
  const lastAsked = known.findLastIndex((turn) => roleOf(css, turn) === "user");
  const turns = known
    .filter((_, index) => index === lastAsked || index >= known.length - maxTurns)
    .map((turn) => read(css, turn, maxChars, written));
  return {
    url: location.href,
    document: performance.timeOrigin,
    signs,
    turns,
    stoppable: shown(formOf(css), css.stop).length > 0,
    lacking: lacking(css, elements, known),
  };
}

function roleOf(css, turn) {
  return within(turn, css.user_turn) ? "user" : within(turn, css.assistant_turn) && "assistant";
}

function idOf(css, turn) {
  const holder = within(turn, css.turn_id);
  return (holder && (holder.dataset.messageId || holder.dataset.turnId || holder.id)) || "";
}

function isMarked(css, turn) {
  return all(turn, css.finished).some((marker) => !marker.closest(css.reply_text));
}

function read(css, turn, maxChars, written) {
  const role = roleOf(css, turn);
  const id = idOf(css, turn).slice(0, 200);
  const parts = outermost(turn, role === "user" ? css.user_text : css.reply_text);
  const isWanted = role === "user" || written === true || written.includes(id);
  const texts = isWanted ? parts.map((part) => (role === "user" ? verbatim : markdown)(part)) : [];
  const text = texts.filter(Boolean).join("\n\n");
  const note = text.length > maxChars ? `\n\n[hitch read the first ${maxChars} characters]` : "";
  const images = role === "user" ? [] : all(turn, css.reply_image).map((image) => image.src);
  return {
    id,
    role,
    text: (text.slice(0, maxChars) + note).toWellFormed(),
    images: [...new Set(images)].filter((url) => url && url.length <= 4096).slice(0, 16),
    // An image may be given its address after the turn has its buttons.
    marked: isMarked(css, turn) && images.every(Boolean),
    size: parts.reduce((sum, part) => sum + part.textContent.length, images.length),
  };
}

// The selector that has to match, to judge by what the others found, and does not.
function lacking(css, elements, known) {
  if (!shown(document, css.composer).length) return "composer";
  if (!formOf(css)) return "form";
  if (!elements.length) {
    return document.querySelector(`${css.user_turn}, ${css.assistant_turn}`) && "turn";
  }
  const asked = known.filter((turn) => roleOf(css, turn) === "user");
  if (!asked.length) return "user_turn";
  if (!asked.some((turn) => turn.querySelector(css.user_text))) return "user_text";
  if (!idOf(css, asked.at(-1))) return "turn_id";

  const last = elements.at(-1);
  if (last === asked.at(-1) || !isMarked(css, last)) return null;
  if (!roleOf(css, last)) return "assistant_turn";
  if (!idOf(css, last)) return "turn_id";
  if (last.querySelector(`${css.reply_text}, ${css.reply_image}`)) return null;
  if (last.querySelector("img")) return "reply_image";
  // A reply that was stopped before its first word is empty, and that is no fault.
  return verbatim(within(last, css.assistant_turn)).trim() ? "reply_text" : null;
}

function newest({ css }) {
  return document.querySelector(css.sidebar_chat)?.href;
}

function count({ css }) {
  const inForm = /^(send|stop|upload|attachment)/;
  const form = isSelector(css.composer) && isSelector(css.form) ? formOf(css) : null;
  const matches = (name) => all(inForm.test(name) ? (form ?? document) : document, css[name]);
  const names = Object.keys(css);
  return Object.fromEntries(names.map((n) => [n, isSelector(css[n]) ? matches(n).length : 0]));
}

// A second click would cancel the redirect that answers the first, or spend another try.
const QUIET_MS = 3000;
let sentAt = -Infinity;
addEventListener("submit", (event) => {
  if (event.timeStamp - sentAt < QUIET_MS) event.preventDefault();
  else sentAt = event.timeStamp;
});

// The console's start: signing in by a link, then the shell.

import { signIn, signedIn } from "./lib/api.js";
import { listen } from "./lib/keys.js";
import { takeCode } from "./lib/place.js";
import { store } from "./lib/store.js";
import { h, render } from "./lib/ui.js";
import { PAGES, Shell } from "./views/shell.js";
import { SignIn } from "./views/sign_in.js";

const refusal = store(null);

async function followLink() {
  const code = takeCode();
  if (code) refusal.set(await signIn({ code }).catch((error) => error));
}

function Console() {
  const [isIn, refused] = [signedIn.use(), refusal.use()];
  return isIn ? h(Shell, {}) : h(SignIn, { refused });
}

addEventListener("hashchange", followLink);
listen(Object.keys(PAGES));
await followLink();
render(h(Console, {}), document.body);

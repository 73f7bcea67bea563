// Keeps a page up to date. Without it the page still works, and says as of when.
addEventListener("DOMContentLoaded", () => {
  const SECONDS = 5;
  const part = (id, page = document) => page.getElementById(id);
  const pause = part("pause");
  let paused = false, asking = false;

  // Only what differs is replaced, so a half-filled form and the keyboard's focus survive.
  function patch(old, fresh) {
    if (old.isEqualNode(fresh)) return;
    const folded = old.nodeName === "DETAILS" && fresh.nodeName === "DETAILS";
    const alike = folded || old.cloneNode(false).isEqualNode(fresh.cloneNode(false));
    if (!alike || old.childNodes.length !== fresh.childNodes.length) return old.replaceWith(fresh);
    const children = [...fresh.childNodes];
    [...old.childNodes].forEach((child, place) => patch(child, children[place]));
  }

  async function update() {
    if (paused || asking || document.hidden) return;
    asking = true;
    try {
      const headers = { "If-None-Match": part("notices").dataset.stamp };
      const reply = await fetch(location.href, { headers, cache: "no-store" });
      if (reply.status === 401) return location.reload();
      if (reply.status !== 304) {
        const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
        if (!part("notices", fresh)) throw new Error(`status ${reply.status}`);
        patch(document.querySelector("main"), fresh.querySelector("main"));
        patch(part("urgent"), part("urgent", fresh));
        part("notices").dataset.stamp = part("notices", fresh).dataset.stamp;
        document.title = fresh.title;
      }
      part("as-of").textContent = reply.headers.get("X-As-Of");
      part("stale").hidden = true;
    } catch {
      part("stale").hidden = false;
    } finally {
      asking = false;
    }
  }

  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
    update();
  });
  document.addEventListener("visibilitychange", update);
  setInterval(update, SECONDS * 1000);
});

// Keeps a page up to date. Without it the page still works, and says as of when.
addEventListener("DOMContentLoaded", () => {
  const SECONDS = 5, PATIENCE = 8, GIVING_UP = 60;
  const CONTROLS = "a, button, input, select, textarea, summary";
  const part = (id, page = document) => page.getElementById(id);
  const pause = part("pause");
  let paused = false, asking = false;

  // A node is kept only for one with the same key. So no link, button or form turns into another under
  // the reader's hand, and what was typed about one check never moves to the next.
  function key(node) {
    if (!(node instanceof Element)) return node.nodeName;
    const named = (...names) => names.map((name) => node.getAttribute(name));
    let own = [];
    if (node.matches("form")) own = [...node.querySelectorAll("[type=hidden]")].map(key);
    else if (node.matches("label")) own = [...node.querySelectorAll(CONTROLS)].map(key);
    else if (node.matches("button, summary")) own = [node.textContent];
    return JSON.stringify([node.nodeName, ...named("id", "data-key", "href", "action", "name", "value"), ...own]);
  }

  // Nodes that stay are never moved, so they keep the keyboard's focus, their ticks and their text.
  function patch(old, fresh) {
    if (old.isEqualNode(fresh)) return;
    if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
      else old.removeAttribute(name);
    }
    const before = [...old.childNodes], after = [...fresh.childNodes];
    const kept = matched(before, after);
    const staying = new Set(kept.values());
    before.filter((child) => !staying.has(child)).forEach((child) => child.remove());
    let next = old.firstChild;
    for (const child of after) {
      if (kept.has(child)) {
        patch(next, child);
        next = next.nextSibling;
      } else old.insertBefore(child, next);
    }
  }

  function controls(node) {
    if (!(node instanceof Element)) return [];
    return [node, ...node.querySelectorAll(CONTROLS)].filter((each) => each.matches(CONTROLS)).map(key);
  }

  // For each fresh node, the old one that it keeps: the pairing in order that keeps most of what matters.
  function matched(before, after) {
    const [olds, news] = [before.map(key), after.map(key)];
    const [had, has] = [before.map(controls), after.map((node) => new Set(controls(node)))];
    const focus = before.findIndex((node) => node.contains(document.activeElement));
    const worth = (i, j) => {
      if (olds[i] !== news[j]) return -Infinity;
      const shared = had[i].filter((each) => has[j].has(each)).length;
      return 1 + before[i].isEqualNode(after[j]) + shared * (i === focus ? 1000 : 10);
    };
    const best = Array.from({ length: before.length + 1 }, () => new Float64Array(after.length + 1));
    for (let i = before.length - 1; i >= 0; i--)
      for (let j = after.length - 1; j >= 0; j--)
        best[i][j] = Math.max(best[i + 1][j], best[i][j + 1], worth(i, j) + best[i + 1][j + 1]);
    const kept = new Map();
    for (let i = 0, j = 0; i < before.length && j < after.length; ) {
      if (best[i][j] === worth(i, j) + best[i + 1][j + 1]) kept.set(after[j++], before[i++]);
      else if (best[i][j] === best[i + 1][j]) i++;
      else j++;
    }
    return kept;
  }

  async function update() {
    if (paused || asking || document.hidden) return;
    asking = true;
    // A frozen server takes the request, and then neither answers nor fails.
    const request = new AbortController();
    const timers = [
      setTimeout(() => (part("stale").hidden = false), PATIENCE * 1000),
      setTimeout(() => request.abort(), GIVING_UP * 1000),
    ];
    try {
      const headers = { "If-None-Match": part("notices").dataset.stamp };
      const reply = await fetch(location.href, { headers, cache: "no-store", signal: request.signal });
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
      timers.forEach(clearTimeout);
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

// Updates a page whose run is still going, in place: what is typed, opened or scrolled stays.
(() => {
  const PAUSE_MS = 2000;
  const isLive = (page) => page.querySelector('meta[name="live"]');
  const isSending = () => document.querySelector('form[aria-busy="true"]');

  const role = (node) =>
    [node.nodeName, ...["id", "name", "action"].map((name) => node.getAttribute?.(name))].join();
  const look = (node) => `${role(node)} ${node.getAttribute?.("class")}`;
  const wording = (node) => `${look(node)} ${node.textContent}`;

  // Gives each fresh node the shown one that stands for it, surest matches first.
  function pair(shown, fresh) {
    const pairs = new Map();
    const spare = new Set(shown);
    for (const key of [wording, look, role]) {
      const waiting = new Map();
      for (const node of spare) {
        const name = key(node);
        if (!waiting.has(name)) waiting.set(name, []);
        waiting.get(name).push(node);
      }
      for (const node of fresh) {
        const twin = pairs.has(node) ? null : waiting.get(key(node))?.shift();
        if (!twin) continue;
        pairs.set(node, twin);
        spare.delete(twin);
      }
    }
    return { pairs, spare };
  }

  // A field that was edited ignores its attributes, so only `open` needs sparing.
  function update(shown, fresh) {
    if (shown.isEqualNode(fresh)) return;
    if (!(shown instanceof Element)) return void (shown.nodeValue = fresh.nodeValue);
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === shown.getAttribute(name)) continue;
      if (value === null) shown.removeAttribute(name);
      else shown.setAttribute(name, value);
    }
    const children = [...fresh.childNodes];
    const { pairs, spare } = pair(shown.childNodes, children);
    spare.forEach((node) => node.remove());
    let next = shown.firstChild;
    for (const child of children) {
      const twin = pairs.get(child);
      if (twin) update(twin, child);
      // Moving an element would take its focus, so the blank text around it moves instead.
      while (twin instanceof Element && next instanceof Text) {
        const blank = next;
        next = next.nextSibling;
        blank.remove();
      }
      if (twin && twin === next) next = next.nextSibling;
      else shown.insertBefore(twin ?? child, next);
    }
  }

  function show(page) {
    const focused = document.activeElement;
    const flash = document.getElementById("flash");
    const main = page.querySelector("main");
    if (flash && !page.getElementById("flash")) main.prepend(flash.cloneNode(true));
    update(document.querySelector("main"), main);
    document.title = page.title;
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }

  async function poll() {
    const started = performance.now();
    if (!document.hidden && !isSending()) {
      const page = await fetch(location.href, { redirect: "error" })
        .then((reply) => (reply.ok ? reply.text() : null))
        .then((text) => text && new DOMParser().parseFromString(text, "text/html"))
        .catch(() => null);
      document.getElementById("stale").hidden = Boolean(page);
      if (page && !isSending()) {
        show(page);
        if (!isLive(page)) return;
      }
    }
    // A page that is slow to make is asked for less often.
    setTimeout(poll, Math.min(Math.max(PAUSE_MS, 10 * (performance.now() - started)), 5 * PAUSE_MS));
  }

  if (isLive(document)) setTimeout(poll, PAUSE_MS);
})();

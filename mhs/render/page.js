// Runs in each frame before the page's own scripts. tab.py calls what it puts in `__mhs`.
(() => {
  // Nobody is there to answer a dialog or to see a window.
  Object.assign(window, {
    alert() {},
    confirm: () => false,
    prompt: () => null,
    print() {},
    open: () => null,
  });
  // Pages test for these, and do without. The browser's flags are what blocks them.
  delete window.RTCPeerConnection;
  delete window.webkitRTCPeerConnection;
  delete Navigator.prototype.serviceWorker;
  if (window !== top) return;

  const QUIET = 50; // ms without a change, after which the DOM counts as settled
  const LONGEST_TIMER = 2000; // ms. A longer one is a timeout or a slide show, and isn't awaited.
  const DEEPEST_TIMER = 3; // a longer chain of timers, each set by the last, is a clock
  const { setTimeout, clearTimeout, getComputedStyle } = window;
  const now = performance.now.bind(performance);

  let changedAt = now();
  const observer = new MutationObserver(() => (changedAt = now()));
  const observe = (root) =>
    observer.observe(root, { childList: true, characterData: true, subtree: true });
  observe(document);

  const shadowRoots = new Map(); // by host. Closed ones can't be found later.
  const { attachShadow } = Element.prototype;
  Element.prototype.attachShadow = function (options) {
    const root = attachShadow.call(this, options);
    shadowRoots.set(this, root);
    observe(root);
    return root;
  };
  const shadowOf = (element) => element.shadowRoot ?? shadowRoots.get(element);

  const timers = new Set();
  let depth = 0;
  window.setTimeout = function (handler, delay, ...values) {
    if (typeof handler !== "function") return setTimeout(handler, delay, ...values);
    const ownDepth = depth + 1;
    const id = setTimeout(() => {
      timers.delete(id);
      depth = ownDepth;
      try {
        handler.apply(window, values);
      } finally {
        depth = 0;
      }
    }, delay);
    if (!(delay > LONGEST_TIMER) && ownDepth <= DEEPEST_TIMER) timers.add(id);
    return id;
  };
  window.clearTimeout = window.clearInterval = (id) => {
    timers.delete(id);
    clearTimeout(id);
  };

  const WAITING = /^(\W*(loading( \w+)?|please wait|one moment))*\W*$/i;
  const mainPart = () => document.querySelector("main, [role=main], article") ?? document.body;
  const textOf = (element) => (element?.innerText ?? "").trim();

  function looksEmpty() {
    const text = textOf(mainPart());
    if (text.length > 80 || !WAITING.test(text) || /[^\0-\u024f\u2000-\u2bff]/.test(text)) {
      return false;
    }
    return Boolean(text) || !(shadowRoots.size || mainPart()?.querySelector("img, iframe"));
  }

  // Gives whether the page has settled, after `patience` ms at most.
  async function settle(patience) {
    const began = now();
    for (;;) {
      const quietFor = now() - Math.max(changedAt, began);
      const isLoaded = document.readyState === "complete";
      if (isLoaded && !timers.size && quietFor >= QUIET) return true;
      if (now() - began >= patience) return false;
      await new Promise((resolve) => setTimeout(resolve, Math.max(10, QUIET - quietFor)));
    }
  }

  // Notes what the style sheets hide, for content/markdown/hidden.py. The elements stay, since
  // the links of a closed menu are still links.
  function markHidden(parent, inherited, roots) {
    for (const element of parent.children) {
      const style = getComputedStyle(element);
      const own = { visibility: style.visibility, "font-size": style.fontSize === "0px" };
      const notes = [];
      const isGone = style.display === "none" || style.contentVisibility === "hidden";
      if (isGone && !element.matches("script, style, link, template, [hidden=until-found]")) {
        notes.push("display:none");
      } else if (element.hidden === true) {
        notes.push(`display:${style.display}`);
      }
      if (own.visibility !== inherited.visibility) notes.push(`visibility:${own.visibility}`);
      if (own["font-size"] !== inherited["font-size"]) notes.push(`font-size:${style.fontSize}`);
      if (style.position === "absolute" && parseFloat(style.left) <= -1000) {
        notes.push(`position:absolute;left:${Math.round(parseFloat(style.left))}px`);
      }
      if (style.opacity === "0" && !fadesIn(element, style)) {
        // A transparent cell still fills its column.
        notes.push(element.matches("td, th") ? "visibility:hidden" : "display:none");
      }
      if (notes.length) element.setAttribute("data-mhs-style", notes.join(";"));
      const root = shadowOf(element);
      if (root) roots.push(root);
      if (isGone || element.matches("svg, math, select")) continue;
      if (root) markHidden(root, own, roots);
      markHidden(element, own, roots);
    }
  }

  const fadesIn = (element, style) =>
    style.transitionDuration !== "0s" ||
    style.animationName !== "none" ||
    style.transform !== "none" ||
    element.style.opacity !== "";

  function snapshot(longest) {
    const root = document.documentElement;
    const text = textOf(mainPart());
    const page = {
      url: location.href,
      isEmpty: looksEmpty(),
      textLength: textOf(document.body).length,
      saysNotFound: text.length < 200 && /\b404\b|not found/i.test(text),
    };
    if (!root) return { ...page, html: "" };
    const roots = [];
    if (document.body) markHidden(document.body, { visibility: "visible", "font-size": false }, roots);
    const outdated = "noscript, meta[charset], meta[http-equiv=content-type i]";
    for (const element of document.querySelectorAll(outdated)) element.remove();
    if (document.head) {
      const charset = document.createElement("meta");
      charset.setAttribute("charset", "utf-8");
      document.head.prepend(charset);
    }
    const start = root.cloneNode().outerHTML.replace(/<\/[^<]*$/, "");
    const content = root.getHTML ? root.getHTML({ shadowRoots: roots }) : root.innerHTML;
    const html = `<!DOCTYPE html>\n${start}${content}</html>\n`;
    return { ...page, html: html.length > longest ? null : html };
  }

  async function state(patience) {
    return { isSettled: await settle(patience), isEmpty: looksEmpty() };
  }

  Object.defineProperty(window, "__mhs", { value: Object.freeze({ state, snapshot }) });
})();

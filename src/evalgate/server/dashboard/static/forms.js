// Sends a form once, and shows that it is on its way. The server also ignores a repeat.
(() => {
  const STUCK_MS = 10000;
  const writes = (form) => form?.method === "post";

  // A quick answer may have put another row's button under the second half of a double click.
  document.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (event.detail > 1 && button?.type === "submit" && writes(button.form)) event.preventDefault();
  });

  document.addEventListener("submit", (event) => {
    const { target: form, submitter: button } = event;
    if (!writes(form) || event.defaultPrevented) return;
    if (form.ariaBusy) return event.preventDefault();
    form.ariaBusy = "true";
    const label = button ? [...button.childNodes] : [];
    if (button) {
      // Not `disabled`, which would drop its name and value from the form, and the focus.
      button.ariaDisabled = "true";
      if (button.dataset.waiting) button.textContent = button.dataset.waiting;
    }
    // No event says that the user stopped the request, so the form cannot stay locked.
    const unlock = () => form.removeAttribute("aria-busy");
    setTimeout(unlock, STUCK_MS);
    const restore = () => {
      unlock();
      button?.removeAttribute("aria-disabled");
      button?.replaceChildren(...label);
    };
    addEventListener("pagehide", restore, { once: true });
  });
})();

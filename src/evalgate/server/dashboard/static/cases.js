// A model takes a while to answer, and a second click would pay for a second answer.
document.addEventListener("submit", ({ submitter }) => {
  if (!submitter?.dataset.waiting) return;
  const label = submitter.textContent;
  submitter.textContent = submitter.dataset.waiting;
  submitter.disabled = true;
  const restore = () => Object.assign(submitter, { textContent: label, disabled: false });
  addEventListener("pagehide", restore, { once: true });
});

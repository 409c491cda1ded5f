// Another suite has other graders, which the server lists.
document.addEventListener("change", ({ target }) => {
  const command = target.dataset.presses;
  if (command) target.form.querySelector(`button[value="${command}"]`)?.click();
});

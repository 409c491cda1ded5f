// Filters and pages the report file's cases, which are all in the document already.
document.documentElement.classList.add("scripted");
document.addEventListener("DOMContentLoaded", () => {
  const list = document.getElementById("report-cases");
  if (!list) return;
  const PAGE = 200;
  const form = document.getElementById("report-filters");
  const more = document.getElementById("report-more");
  const rows = [...list.children];
  const texts = [];
  let limit = PAGE;

  const textOf = (index) => (texts[index] ??= rows[index].textContent.toLowerCase());

  function show() {
    const text = form.elements.text.value.trim().toLowerCase();
    const chosen = ["state", "tag", "suite"]
      .map((name) => [name, form.elements[name].value])
      .filter(([, value]) => value);
    let matches = 0;
    rows.forEach((row, index) => {
      const isMatch =
        chosen.every(([name, value]) => row.dataset[name].split(" ").includes(value)) &&
        (!text || textOf(index).includes(text));
      row.toggleAttribute("hidden", !isMatch || ++matches > limit);
    });
    list.classList.add("filtered");
    list.hidden = matches === 0;
    more.hidden = matches <= limit;
    const shown = Math.min(matches, limit).toLocaleString("en");
    form.elements.count.value = matches ? `Showing ${shown} of ${matches.toLocaleString("en")}` : "No case matches";
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    limit = PAGE;
    show();
  });
  more.addEventListener("click", () => {
    limit += 5 * PAGE;
    show();
  });
  // A link into a case opens it, wherever it is in the list.
  function reveal(hash) {
    const linked = document.getElementById(hash.slice(1))?.closest("#report-cases > *");
    if (linked) {
      form.reset();
      limit = Math.max(PAGE, rows.indexOf(linked) + 1);
      linked.open = true;
    }
    show();
    return linked;
  }

  document.addEventListener("click", (event) => {
    const cell = event.target.closest(".report-grid a");
    if (cell) reveal(cell.hash);
  });
  reveal(location.hash)?.scrollIntoView();
});

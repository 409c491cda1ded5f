// Light, dark or the system's choice, remembered by this browser.
(() => {
  const root = document.documentElement;
  const KEY = "evalgate-theme";
  root.classList.add("scripted");
  root.style.colorScheme = localStorage.getItem(KEY) ?? "";
  addEventListener("DOMContentLoaded", () => {
    const choice = document.getElementById("theme");
    choice.value = root.style.colorScheme;
    choice.addEventListener("change", () => {
      root.style.colorScheme = choice.value;
      localStorage.setItem(KEY, choice.value);
    });
  });
})();

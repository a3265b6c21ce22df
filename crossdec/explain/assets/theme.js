// Light or dark: the system's choice, until the reader makes another.

const themeView = linkedView("page", { theme: ["auto", "light", "dark"] });
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const system = systemIsDark.matches ? "dark" : "light";
  document.documentElement.dataset.theme = themeView.theme === "auto" ? system : themeView.theme;
}

const themes = ["auto", "light", "dark"].map((theme) => [theme, theme]);
document.querySelector("nav").append(choices("Theme", themes, themeView, "theme", applyTheme));
systemIsDark.addEventListener("change", applyTheme);
applyTheme();
